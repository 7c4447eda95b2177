// What changes the cluster. The manager decides who may; the views only leave out what it would refuse.

import { call, messageOf } from "./api.js";
import { byId } from "./dom.js";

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

let fading = 0;

/** @param {Promise<string>} outcome */
async function report(outcome) {
  byId("toast").textContent = await outcome.catch(messageOf);
  clearTimeout(fading);
  fading = setTimeout(() => byId("toast").replaceChildren(), 10_000);
}

/** @param {string} id */
export async function kill(id) {
  if (await confirmed(`Kill ${id}, and all that runs in it?`, "Kill")) await report(call("Manager/Kill", { id }).then(() => `Killed ${id}.`));
}

/** @param {HTMLFormElement} form @param {boolean} up */
export async function flex(form, up) {
  const fields = new FormData(form);
  const what = JSON.parse(String(fields.get("what")));
  const [name, instances, constraint] = [what.profile ?? what.service, Number(fields.get("instances")), String(fields.get("constraint")).trim()];
  if (!up && !(await confirmed(`Take away ${instances} of ${name}? What runs there will be stopped.`, "Flex down"))) return;
  const answer = call(up ? "Manager/FlexUp" : "Manager/FlexDown", { ...what, instances, constraints: constraint ? [constraint] : [] });
  await report(answer.then((done) => `${up ? "Added" : "Took away"} ${done.instances?.length ?? 0} of ${name}.`));
}
