// Classifies a text and marks its spans as it is typed. docs/shipping-to-a-browser.md says how to run it.

import { load } from "toolkit";

const input = /** @type {HTMLTextAreaElement} */ (element("text"));

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} text
 * @param {import("toolkit").Span[]} spans
 * @returns {(string | HTMLElement)[]}
 */
function withMarks(text, spans) {
  const parts = [];
  let done = 0;
  for (const { start, end, label } of spans) {
    if (start < done) continue;
    const mark = document.createElement("mark");
    mark.textContent = text.slice(start, end);
    mark.dataset.label = label;
    parts.push(text.slice(done, start), mark);
    done = end;
  }
  return [...parts, text.slice(done)];
}

/**
 * @param {import("toolkit").Model} classifier
 * @param {import("toolkit").Model} extractor
 */
function show(classifier, extractor) {
  const text = input.value;
  const began = performance.now();
  const [{ label, labels, score, error: noLabel }] = classifier.predict([text]);
  const [{ spans = [], error: noSpans }] = extractor.predict([text]);
  const name = labels?.join(", ") ?? label ?? "not sure";
  element("label").textContent = noLabel ? "" : name + (score ? ` (${Math.round(100 * score)}%)` : "");
  element("marked").replaceChildren(...withMarks(text, spans));
  element("status").textContent = noSpans ?? `Answered here in ${Math.round(performance.now() - began)} ms.`;
}

try {
  const [classifier, extractor] = await Promise.all([load("classifier"), load("extractor")]);
  input.addEventListener("input", () => show(classifier, extractor));
  show(classifier, extractor);
} catch (error) {
  element("status").textContent = String(error);
}
