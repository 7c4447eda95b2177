// What changes the cluster. The manager decides who may; the views only leave out what it would refuse.

import { call, codeOf, messageOf } from "./api.js";
import { byId } from "./dom.js";
import { complain, say } from "./toast.js";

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

let latest = { request: "", key: "", until: 0 };

/**
 * Sends a request, and says so if it fails. A prompt repeat has the same key, so that the manager carries out only the first.
 * @template Answer @param {object} request @param {string} failure @param {(key: string) => Promise<Answer>} send
 */
async function once(request, failure, send) {
  if (latest.request !== JSON.stringify(request) || latest.until < Date.now()) {
    latest = { request: JSON.stringify(request), key: crypto.getRandomValues(new Uint32Array(4)).join("-"), until: Infinity };
  }
  const mine = latest;
  try {
    const answer = await send(mine.key);
    mine.until = Math.min(mine.until, Date.now() + answeredMs);
    return answer;
  } catch (error) {
    mine.until = Date.now() + unansweredMs;
    if (codeOf(error) !== "unavailable") complain(failure, messageOf(error));
    else complain("It may or may not have been done", `${messageOf(error)} Trying again within a minute will not do it twice.`);
    return undefined;
  }
}

/** @param {string} id */
async function kill(id) {
  if (!(await confirmed(`Kill ${id}, and all that runs in it?`, "Kill"))) return;
  const answer = await once({ id }, `Could not kill ${id}`, () => call("Manager/Kill", { id }));
  if (answer?.alreadyEnded) say("It had already ended, so nothing was killed.", "warn");
  else if (answer) say(`Killed ${id}.`);
}

/** @param {string} app @param {string} [copy] If unset, all that have not succeeded. */
async function retry(app, copy) {
  const request = { app, copies: copy ? [Number(copy)] : [] };
  const job = await once(request, "Could not retry", (key) => call("Manager/Retry", request, { "Idempotency-Key": key }));
  if (job?.state === "FAILED") complain("The job has failed again", job.message ?? "");
  else if (job) say(copy ? `Copy ${copy} will run again.` : "The job will run again.");
}

/** @param {HTMLFormElement} form @param {boolean} up */
async function flex(form, up) {
  const fields = new FormData(form);
  const what = JSON.parse(String(fields.get("what")));
  const [name, instances, constraint] = [what.profile ?? what.service, Number(fields.get("instances")), String(fields.get("constraint")).trim()];
  if (!up && !(await confirmed(`Take away ${instances} of ${name}? What runs there will be stopped.`, "Flex down"))) return;
  const request = { ...what, instances, constraints: constraint ? [constraint] : [] };
  const answer = await once({ up, request }, `Could not flex ${up ? "up" : "down"}`, (key) => call(up ? "Manager/FlexUp" : "Manager/FlexDown", { ...request, key }));
  if (answer?.instances) say(`${up ? "Added" : "Took away"} ${answer.instances.length} of ${name}.`);
  else if (answer) say(`No instance of ${name} matches, so none was taken away.`, "warn");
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
