// The state of one tab, what each action does, and the keys.

import { askName, saveClassifier } from "./dialogs.js";
import { $, counted, element, percent } from "./dom.js";
import * as panel from "./panel.js";
import * as player from "./player.js";
import { Offline, call } from "./server.js";
import * as stage from "./stage.js";

const POLL_MILLISECONDS = 700;
const QUEUES = {
  suggested: {
    purpose: "These teach the classifier most: typical items, doubtful ones, and ones unlike any so far.",
    empty: ["Nothing is left to label", "Every item has a label, or was skipped."],
  },
  random: {
    purpose: "A fair test of the classifier. Its guess is hidden, so that it can't sway you. Try not to skip any.",
    empty: ["Nothing is left to label", "Every item has a label, or was skipped."],
  },
  predicted: {
    purpose: "Items that the classifier takes for",
    empty: ["No predictions here", "No unlabelled item is taken for this class. The classifier needs labels of two classes to begin."],
  },
  mistakes: {
    purpose: "Your labels that the others contradict. Accept the guess, or give the same label to keep it.",
    empty: ["No likely mistakes", "No label that is left to check is contradicted by the others."],
  },
  similar: {
    purpose: "Unlabelled items, from the one most like your example.",
    empty: ["Nothing more like it", "Every other item has a label, or was skipped."],
  },
};

const history = [];
let queue = { kind: "suggested" };
let summary, item, lastShown, dismissed, wantsSound;
let isBusy = false;
let replies = 0;

function say(text, isBad = false) {
  Object.assign($("#status"), { textContent: text, className: isBad ? "bad" : "good" });
}

function showProblem(text) {
  Object.assign($("#problem"), { textContent: text, hidden: !text });
}

function drawSummary() {
  panel.drawClasses(summary, item, { decide: attempt(decide), rename });
  panel.drawScore(summary);
  panel.drawTotals(summary);
  $("#predicted").value = queue.label;
  $("#predictions").textContent = counted(summary.classes.find(({ name }) => name === queue.label)?.predicted ?? 0, summary.noun);
  $("#restored").hidden = !summary.restored.length || dismissed === String(summary.restored);
  $("#restored span").textContent = `Another program saved the table without your last ${counted(summary.restored.length, "decision")} here, so ncekit put that back. Reopen the table there before you edit it again.`;
  if (summary.problem || $("#problem").dataset.lasting) showProblem(summary.problem);
  $("#problem").dataset.lasting = summary.problem;
}

function drawItem() {
  for (const tab of $("#queues").children) tab.ariaCurrent = tab.dataset.queue === queue.kind;
  $("#purpose").textContent = QUEUES[queue.kind].purpose;
  $("#filter").hidden = queue.kind !== "predicted";
  if (item) {
    stage.showItem(item);
    lastShown = item.number;
  } else {
    const again = element("button", { onclick: attempt(() => send("unskip")) }, `Offer the ${summary.skipped} skipped again`);
    stage.showState(...QUEUES[queue.kind].empty, ...(summary.skipped ? [again] : []));
  }
  const known = item?.label ? ["You labelled it ", element("bdi", {}, item.label), ". "] : [];
  const guess = item?.guess ? ["The guess is ", element("bdi", {}, item.guess), `, ${percent(Math.min(item.confidence, 0.99))} sure.`] : [];
  const question = item && !item.label && !item.guess ? ["What is it? Press a class's key, or N to name a new one."] : [];
  $("#verdict").replaceChildren(...known, ...guess, ...question);
  $("#accept").hidden = !item?.guess;
  $("#skip").disabled = !item;
  $("#undo").disabled = !history.length;
  if (wantsSound) play();
}

/** Make one request at a time, and show the item that it ends with. */
async function send(name, body = {}, onReply = () => {}) {
  if (isBusy) return;
  document.body.ariaBusy = isBusy = true;
  try {
    const reply = await call(name, { queue, ...body });
    const isSame = reply.item && reply.item.number === item?.number && ["class", "next"].includes(name);
    ({ summary, item } = reply);
    queue = body.queue ?? queue;
    replies++;
    onReply(reply);
    showProblem("");
    drawSummary();
    const edges = isSame && stage.timeline?.isMoved && stage.timeline.span;
    drawItem();
    if (edges) stage.timeline.select(...edges);
  } finally {
    document.body.ariaBusy = isBusy = false;
  }
}

/** After a refusal, show the item as it now is. */
async function showAgain(error) {
  if (item && !(error instanceof Offline)) await send("next", { show: item.number }).catch(() => {});
}

/** Make an action that shows its failure. */
function attempt(action) {
  return async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      await showAgain(error);
      showProblem(error.message);
      say("Not saved", true);
      if (!summary) stage.showState("The page couldn't load", "Reload it once ncekit review is running.");
    }
  };
}

function decide(label) {
  if (!item) return;
  const { number, label: seen } = item;
  const span = stage.timeline?.isMoved ? stage.timeline.span : null;
  return send("decide", { item: number, label, seen, span }, (reply) => {
    history.push({ decisions: [reply.decision], item: number, show: number, queue });
    say(`✓ Saved as ${reply.label}`);
  });
}

function skip() {
  if (!item) return;
  const { number } = item;
  return send("skip", { item: number }, () => {
    history.push({ item: number, show: number, queue });
    say("Skipped");
  });
}

function undo() {
  if (isBusy || !history.length) return;
  const { renamed, ...step } = history.at(-1);
  const forget = () => history.splice(history.length - 1);
  return send("undo", step, () => {
    forget();
    if (renamed) panel.renameKey(renamed[1], renamed[0]);
    say("✓ Undone");
  }).catch((error) => {
    if (!(error instanceof Offline || summary.problem)) forget();
    throw error;
  });
}

function open(kind) {
  const label = (queue.kind === "predicted" ? $("#predicted").value : item?.guess) || summary.classes[0]?.name;
  if (kind === "similar" && lastShown === undefined) return;
  return send("next", { queue: { kind, label, least_sure: Boolean($("#order").value), anchor: lastShown } });
}

function nextQueue(step) {
  const kinds = Object.keys(QUEUES);
  return open(kinds.at((kinds.indexOf(queue.kind) + step) % kinds.length));
}

function name() {
  const add = (typed) => send("class", { name: typed, show: item?.number }, (reply) => say(`Added ${reply.label}`));
  const hint = "Type a new name, or a few letters to find one that you have.";
  const confirm = (typed) => decide(typed)?.catch((error) => showAgain(error).then(() => Promise.reject(error)));
  if (item) askName({ title: "Label it as…", hint, button: "Label it", confirm, onlyAdd: add });
  else askName({ title: "Add a class", hint, button: "Add", confirm: add });
}

function rename(old = item?.guess || summary.classes[0]?.name) {
  if (old === undefined) return;
  const confirm = (typed, chosen) =>
    send("class", { name: typed, old: chosen, show: item?.number }, (reply) => {
      if (reply.decision !== null) history.push({ decisions: [reply.decision], show: item?.number, queue, renamed: [chosen, reply.label] });
      if (queue.label === chosen) queue = { ...queue, label: reply.label };
      panel.renameKey(chosen, reply.label);
      say(`✓ Renamed ${chosen} to ${reply.label}`);
    });
  askName({ title: "Rename a class", hint: "Its rows in the table change too. The name of another class merges the two.", button: "Rename", old, confirm });
}

function play(withContext = false) {
  if (stage.timeline) player.play(...(withContext ? [item.view.start, item.view.end] : stage.timeline.span));
}

/** Once someone has asked for sound, each new item plays by itself, until they stop one. */
function togglePlay(withContext) {
  wantsSound = !player.isPlaying() || withContext;
  if (wantsSound) play(withContext);
  else player.stop();
}

function actionFor(event) {
  const key = event.key.toLowerCase();
  const side = Number(event.target.dataset.side ?? event.shiftKey);
  if (event.ctrlKey || event.metaKey) return { s: () => saveClassifier(summary.output), z: undo }[key];
  if (event.altKey || event.target.matches("select")) return;
  if (event.target.matches("button") && ["enter", " "].includes(key)) return;
  const label = panel.classWithKey(key);
  return {
    enter: () => item?.guess && decide(item.guess),
    " ": () => togglePlay(event.shiftKey),
    arrowleft: () => stage.timeline?.nudge(side, -1),
    arrowright: () => stage.timeline?.nudge(side, 1),
    s: skip,
    z: undo,
    n: name,
    r: () => rename(),
    m: () => open("similar"),
    q: () => nextQueue(event.shiftKey ? -1 : 1),
    "?": () => $("#keys").showModal(),
  }[key] ?? (label !== undefined && (() => decide(label)));
}

document.addEventListener("keydown", (event) => {
  const action = summary && !$("dialog[open]") && actionFor(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down mustn't label items that nobody has seen.
  if (!event.repeat || event.key.startsWith("Arrow")) attempt(action)();
});

// After a click, the keys still go to the page and not to that button.
document.addEventListener("click", (event) => event.detail && !event.target.closest("dialog") && event.target.closest("button")?.blur());
document.addEventListener("change", (event) => event.target.closest("dialog") || event.target.blur());

const clicks = {
  accept: () => decide(item.guess),
  skip,
  undo,
  new: name,
  play: () => togglePlay(false),
  around: () => togglePlay(true),
  save: () => saveClassifier(summary.output),
  help: () => $("#keys").showModal(),
  keep: () => {
    dismissed = String(summary.restored);
    drawSummary();
  },
  drop: () => send("undo", { decisions: summary.restored }),
};
for (const [id, action] of Object.entries(clicks)) $(`#${id}`).onclick = attempt(() => action());
for (const tab of $("#queues").children) tab.onclick = attempt(() => open(tab.dataset.queue));
$("#predicted").onchange = $("#order").onchange = attempt(() => open("predicted"));

/** Follow the training, other tabs and other programs. */
async function poll() {
  const before = replies;
  try {
    const fresh = document.hidden || isBusy ? null : await call("summary");
    if (fresh && before === replies && !isBusy) {
      const hasLearned = summary?.is_training && !fresh.is_training;
      summary = fresh;
      drawSummary();
      if (hasLearned && !item) await send("next");
    }
  } catch (error) {
    showProblem(($("#problem").dataset.lasting = error.message));
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

await attempt(() => send("next"))();
setTimeout(poll, POLL_MILLISECONDS);
