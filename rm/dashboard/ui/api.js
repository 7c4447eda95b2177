// The manager's Connect API in JSON, and the token for it, which lasts as long as the tab.

const tokenKey = "sluice-token";
const patienceMs = 20_000;

class Refusal extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    // The manager's words for a request that it cannot parse are meant for programmers.
    super(/^unmarshal /.test(message) ? "The manager cannot read a value in this form or in the page's address." : message);
    this.code = code;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const codeOf = (error) => (error instanceof Refusal ? error.code : "");

export const isSignedIn = () => sessionStorage.getItem(tokenKey) !== null;
export const forgetToken = () => sessionStorage.removeItem(tokenKey);
/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(tokenKey, token);

/** @param {string} token */
export const bearer = (token) => ({ Authorization: `Bearer ${token}` });

/** @param {string} [base64] How JSON has a field of bytes. */
export const bytesOf = (base64 = "") => Uint8Array.from(atob(base64), (char) => char.charCodeAt(0));

/** @returns {never} */
function noAnswer() {
  throw new Refusal("unavailable", "The manager does not answer.");
}

/** @param {string} method @param {RequestInit} request */
async function post(method, request) {
  const headers = { ...bearer(sessionStorage.getItem(tokenKey) ?? ""), ...request.headers };
  const response = await fetch(`../sluice.v1.${method}`, { ...request, method: "POST", headers }).catch(noAnswer);
  if (response.ok) return response;
  const { code, message } = (await response.json().catch(() => null)) ?? {};
  if (typeof code === "string") throw new Refusal(code, message ?? code);
  throw new Refusal("unavailable", `The manager does not answer: something in front of it said HTTP ${response.status}.`);
}

/**
 * @template {keyof import("../types.js").Calls} Method
 * @param {Method} method @param {object} request @param {Record<string, string>} headers
 * @returns {Promise<import("../types.js").Calls[Method]>}
 */
export async function call(method, request = {}, headers = {}) {
  const response = await post(method, {
    headers: { "Content-Type": "application/json", ...headers }, body: JSON.stringify(request), signal: AbortSignal.timeout(patienceMs),
  });
  return response.json().catch(noAnswer);
}

// Each message of a stream follows a byte of flags and four of length.
const [prefixBytes, endOfStream] = [5, 2];

/** Calls a method that answers with a stream of chunks, and yields their bytes. @param {string} method @param {object} request */
export async function* chunksOf(method, request) {
  const [prefix, message] = [new DataView(new ArrayBuffer(prefixBytes)), new TextEncoder().encode(JSON.stringify(request))];
  prefix.setUint32(1, message.length);
  const response = await post(method, { headers: { "Content-Type": "application/connect+json" }, body: new Blob([prefix, message]) });
  const reader = response.body?.getReader() ?? noAnswer();
  let unread = new Uint8Array();
  /** @param {number} count */
  async function take(count) {
    while (unread.length < count) {
      const more = (await reader.read().catch(noAnswer)).value ?? noAnswer();
      const joined = new Uint8Array(unread.length + more.length);
      joined.set(unread);
      joined.set(more, unread.length);
      unread = joined;
    }
    const taken = unread.slice(0, count);
    unread = unread.subarray(count);
    return taken;
  }
  for (;;) {
    const head = new DataView((await take(prefixBytes)).buffer);
    const { data, error } = JSON.parse(new TextDecoder().decode(await take(head.getUint32(1))));
    if (error) throw new Refusal(error.code, error.message ?? error.code);
    if (head.getUint8(0) & endOfStream) return;
    yield bytesOf(data);
  }
}
