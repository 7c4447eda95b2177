// The form that takes a token. Nobody is signed in until the manager has accepted theirs.

import { bearer, call, codeOf, forgetToken, keepToken, messageOf } from "./api.js";
import { byId } from "./dom.js";

const maxFileBytes = 1 << 20;

const field = /** @type {HTMLInputElement} */ (byId("token"));
const chooser = /** @type {HTMLInputElement} */ (byId("file"));

/** Rises with each attempt, so that only the latest one's answer counts. */
let attempt = 0;

/** @param {string} text A token, or a file that `sluice token` issued. */
function tokenIn(text) {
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
  return token;
}

/** @param {string} problem */
export function signOut(problem = "") {
  attempt++;
  forgetToken();
  dispatchEvent(new Event("signedout"));
  byId("refused").textContent = problem;
  document.body.className = "out";
  field.focus();
}

/** @param {string} text */
export async function signIn(text) {
  /** @type {HTMLFormElement} */ (byId("sign-in")).reset();
  signOut();
  const mine = attempt;
  try {
    const token = tokenIn(text);
    await call("Manager/Status", {}, bearer(token));
    if (mine !== attempt) return;
    keepToken(token);
    dispatchEvent(new Event("signedin"));
  } catch (error) {
    if (mine !== attempt) return;
    signOut(`Not signed in. ${messageOf(error)}`);
    // The token may well be good, so it is left there to be tried again.
    if (codeOf(error) === "unavailable") {
      field.value = text;
      field.select();
    }
  }
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(field.value);
});
chooser.addEventListener("change", async () => {
  const file = chooser.files?.[0];
  if (file) signIn(await file.slice(0, maxFileBytes).text());
});
byId("sign-out").addEventListener("click", () => signOut());
