// Playing a stretch of the sound in view, exactly from edge to edge.

import { $, setOptions } from "./dom.js";

let context, source, view, decoded, chosen;

export function load(shown) {
  stop();
  [view, decoded] = [shown, null];
  $("#player").hidden = !view?.sound;
  if (!view?.sound) return;
  const slowings = view.slowing > 1 ? [1, 5, 10, 20] : [1, 2, 4];
  setOptions($("#speed"), slowings.map((times) => (times > 1 ? `${times}× slower` : "true speed")));
  $("#speed").selectedIndex = slowings.indexOf(slowings.includes(chosen) ? chosen : view.slowing);
  $("#speed").onchange = () => (chosen = slowings[$("#speed").selectedIndex]);
}

export function stop() {
  source?.stop();
  source = null;
  $(".playhead")?.getAnimations().forEach((animation) => animation.cancel());
}

export const isPlaying = () => Boolean(source);

export async function play(start, end) {
  if (!view?.sound) return;
  const shown = view;
  context ??= new AudioContext();
  decoded ??= context.decodeAudioData(Uint8Array.from(atob(view.sound.split(",")[1]), (c) => c.charCodeAt(0)).buffer);
  const buffer = await decoded;
  if (shown !== view) return;
  stop();
  [start, end] = [Math.max(start, view.start), Math.min(end, view.start + buffer.duration / view.slowing)];
  if (end <= start) return;
  const slowing = parseInt($("#speed").value) || 1;
  const node = (source = new AudioBufferSourceNode(context, { buffer, playbackRate: view.slowing / slowing }));
  node.onended = () => source === node && stop();
  node.connect(context.destination);
  node.start(0, (start - view.start) * view.slowing, (end - start) * view.slowing);
  const left = [start, end].map((time) => `${(100 * (time - view.start)) / (view.end - view.start)}%`);
  $(".playhead").animate({ left, opacity: [1, 1] }, 1000 * (end - start) * slowing);
}
