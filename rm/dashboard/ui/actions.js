// What changes the cluster. The manager decides who may; the views only leave out what it would refuse.

import { call, codeOf, messageOf } from "./api.js";
import { byId } from "./dom.js";
import { report } from "./toast.js";

// How long a request keeps its key: after an answer, for the second click of a double one; after none, for the user to try again.
const [answeredMs, unansweredMs] = [1000, 60_000];

/** @param {string} question @param {string} verb @returns {Promise<boolean>} */
function confirmed(question, verb) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  byId("question").textContent = question;
  byId("yes").textContent = verb;
  dialog.showModal();
  // The answer comes from the submit event, which fires with the click. The browser queues the close event,
  // so that of an earlier question can arrive while this one is open.
  return new Promise((resolve) => {
    dialog.onsubmit = (event) => resolve(event.submitter === byId("yes"));
    dialog.onclose = () => {
      if (!dialog.open) resolve(false);
    };
  });
}

/** The keys of recent requests, by what they ask for. @type {Map<string, {key: string, until: number}>} */
const recent = new Map();

/**
 * Gives a request the key of the same one just before it, so that the manager carries out only the first.
 * @template Answer @param {object} request @param {(key: string) => Promise<Answer>} send
 */
async function once(request, send) {
  const [what, now] = [JSON.stringify(request), Date.now()];
  for (const [old, { until }] of recent) if (until < now) recent.delete(old);
  const key = recent.get(what)?.key ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  recent.set(what, { key, until: now + unansweredMs });
  try {
    const answer = await send(key);
    recent.set(what, { key, until: Date.now() + answeredMs });
    return answer;
  } catch (error) {
    if (codeOf(error) !== "unavailable") throw error;
    recent.set(what, { key, until: Date.now() + unansweredMs });
    throw new Error(`${messageOf(error)} It may have been done all the same. Trying again within a minute will not do it twice.`, { cause: error });
  }
}

/** @param {string} id */
async function kill(id) {
  if (!(await confirmed(`Kill ${id}, and all that runs in it?`, "Kill"))) return;
  const answer = call("Manager/Kill", { id });
  await report(answer.then(({ alreadyEnded }) => (alreadyEnded ? "It had already ended, so nothing was killed." : `Killed ${id}.`)), `Could not kill ${id}`);
}

/** @param {string} app @param {string} [copy] If unset, all that have not succeeded. */
async function retry(app, copy) {
  const request = { app, copies: copy ? [Number(copy)] : [] };
  const answer = once(request, (key) => call("Manager/Retry", request, { "Idempotency-Key": key }));
  await report(answer.then(() => (copy ? `Copy ${copy} will run again.` : "The copies that had not succeeded will run again.")), "Could not retry");
}

/** @param {HTMLFormElement} form @param {boolean} up */
async function flex(form, up) {
  const fields = new FormData(form);
  const what = JSON.parse(String(fields.get("what")));
  const [name, instances, constraint] = [what.profile ?? what.service, Number(fields.get("instances")), String(fields.get("constraint")).trim()];
  if (!up && !(await confirmed(`Take away ${instances} of ${name}? What runs there will be stopped.`, "Flex down"))) return;
  const request = { ...what, instances, constraints: constraint ? [constraint] : [] };
  const answer = once({ up, request }, (key) => call(up ? "Manager/FlexUp" : "Manager/FlexDown", { ...request, key }));
  await report(answer.then((done) => `${up ? "Added" : "Took away"} ${done.instances?.length ?? 0} of ${name}.`), `Could not flex ${up ? "up" : "down"}`);
}

/** @param {() => void} afterwards */
export function listenForActions(afterwards) {
  addEventListener("click", ({ target }) => {
    const data = target instanceof HTMLElement ? target.dataset : {};
    if (data.kill) kill(data.kill).then(afterwards);
    if (data.retry) retry(data.retry, data.copy).then(afterwards);
  });
  addEventListener("submit", (event) => {
    const form = /** @type {HTMLFormElement} */ (event.target);
    if (form.id !== "flex") return;
    event.preventDefault();
    flex(form, event.submitter?.getAttribute("value") === "up").then(afterwards);
  });
}
