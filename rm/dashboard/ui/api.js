// The manager's Connect API in JSON, and the token for it, which lasts as long as the tab.

const tokenKey = "sluice-token";
const patienceMs = 20_000;

export class Refusal extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

export const isSignedIn = () => sessionStorage.getItem(tokenKey) !== null;
export const forgetToken = () => sessionStorage.removeItem(tokenKey);

/** @param {string} text A token, or a file that `sluice token` issued. */
export function keepToken(text) {
  let token = text.trim();
  if (token.startsWith("{")) {
    try {
      token = JSON.parse(token).token;
    } catch {
      token = "";
    }
  }
  if (typeof token !== "string" || !/^[!-~]{1,4096}$/.test(token)) {
    throw new Error("That is neither a token nor a file that `sluice token` issued.");
  }
  sessionStorage.setItem(tokenKey, token);
}

/**
 * @template {keyof import("../types.js").Calls} Method
 * @param {Method} method @param {object} request
 * @returns {Promise<import("../types.js").Calls[Method]>}
 */
export async function call(method, request = {}) {
  const response = await fetch(`../sluice.v1.${method}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.getItem(tokenKey)}` },
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(patienceMs),
  }).catch(() => {
    throw new Refusal("unavailable", "The manager does not answer.");
  });
  if (response.ok) return response.json();
  const { code = "unknown", message = `The manager answered with HTTP ${response.status}.` } = await response.json().catch(() => ({}));
  throw new Refusal(code, message);
}
