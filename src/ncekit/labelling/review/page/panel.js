// Around the item: the classes with their keys, the accuracy, and the totals.

import { $, counted, element, percent, setOptions } from "./dom.js";

// The digits, and the letters that are no command's.
const KEYS = [..."1234567890abcdefghijkloptuvwxy"];
const keys = new Map();
let drawn = "";

export const classWithKey = (key) => [...keys].find(([, shortcut]) => shortcut === key)?.[0];

/** A renamed class keeps its key. */
export function renameKey(old, name) {
  if (keys.has(old) && !keys.has(name)) keys.set(name, keys.get(old));
}

/** A class whose name is a key gets that key, and the background gets 0. */
function giveKeys(names) {
  for (const name of keys.keys()) if (!names.includes(name)) keys.delete(name);
  const give = (name, wishes) => {
    const key = wishes.find((wish) => KEYS.includes(wish) && classWithKey(wish) === undefined);
    if (key && !keys.has(name)) keys.set(name, key);
  };
  for (const name of names) give(name, [name === "background" ? "0" : name]);
  for (const name of names) give(name, KEYS);
}

export function drawClasses({ classes }, item, actions) {
  giveKeys(classes.map(({ name }) => name));
  const keyOf = ({ name }) => keys.get(name) ?? "~";
  classes = classes.toSorted((a, b) => (keyOf(a) > keyOf(b)) - (keyOf(a) < keyOf(b)));
  const names = classes.map(({ name }) => name);
  for (const list of ["#predicted", "#old", "#known"]) setOptions($(list), names);
  if (drawn !== (drawn = JSON.stringify([...names, ...keys]))) {
    const rows = names.map((name) => {
      const key = element("kbd", {}, keys.get(name)?.toUpperCase() ?? "");
      const title = name === "background" ? "background: nothing of interest is here" : name;
      const choose = element("button", { className: "class", title, onclick: () => actions.decide(name) }, key, element("bdi", {}, name), element("b"));
      const rename = element("button", { className: "rename", title: "Rename", ariaLabel: `Rename ${name}`, onclick: () => actions.rename(name) }, "✎");
      return element("li", {}, choose, rename);
    });
    $("#classes").replaceChildren(...(rows.length ? rows : [element("li", { className: "none" }, "No classes yet. Name the one that this item belongs to.")]));
  }
  const most = Math.max(1, ...classes.map(({ labels }) => labels));
  document.querySelectorAll("#classes .class").forEach((button, number) => {
    const { name, labels } = classes[number];
    button.querySelector("b").textContent = labels.toLocaleString("en");
    button.style.setProperty("--share", labels / most);
    button.classList.toggle("guess", name === item?.guess);
    button.disabled = !item;
  });
}

export function drawScore({ score, sampled, enough_sampled: enough, is_training: isTraining, training_seconds: seconds, classes }) {
  $("#score").title = `The last training took ${seconds.toFixed(1)} s`;
  $("#training").hidden = !isTraining;
  $("#value").textContent = score ? percent(score.value) : "–";
  $("#interval").textContent = score ? `likely ${Math.round(100 * score.low)} to ${percent(score.high)}` : "";
  $("#fairness").textContent = score ? (score.is_fair ? "fair" : "biased") : "";
  $("#score").className = $("#fairness").textContent;
  $("#meter").hidden = !score;
  if (!score) {
    const isStarted = classes.filter(({ labels }) => labels).length > 1;
    $("#basis").textContent = isStarted ? "Label a few more of each class, so that some can test the rest." : "It appears once two classes have a few labels each.";
    return;
  }
  Object.assign($("#meter i").style, { left: percent(score.low), right: percent(1 - score.high) });
  $("#meter b").style.left = percent(score.value);
  $("#basis").textContent = score.is_fair
    ? `From ${counted(score.labels, "label")} of the random sample, each held out in turn. More of those narrow the 95% interval.`
    : `Chosen items aren't typical, so this may be far off. For a fair figure, label ${Math.max(1, enough - sampled)} more in Random sample.`;
}

export function drawTotals(summary) {
  const { labels, table, items, noun, source, mistakes } = summary;
  $("#totals").textContent = `${counted(labels, "label")} in ${table} · ${counted(items, noun)} · ${source}`;
  $("#mistakes").textContent = mistakes || "";
  $("#save").disabled = false;
}
