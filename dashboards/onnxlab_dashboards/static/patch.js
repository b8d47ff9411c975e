// Makes the elements on the screen like those that the server sent, and touches only what differs.
// So the selection, the focus and the scroll positions stay wherever their content does.

import { dropCharts } from "./charts.js";

// What tells an element from its siblings, from one moment to the next.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  let detail = node.id;
  if (node.matches("form")) {
    detail = JSON.parse(node.querySelector("[data-action]")?.dataset.action ?? "{}").request;
  } else if (node.matches("tr")) {
    const link = node.querySelector("td a")?.getAttribute("href");
    detail = `${node.querySelector("td > span")?.textContent} ${link}`;
  } else if (node.matches("label, fieldset")) {
    const field = node.querySelector("[name]");
    detail = `${field?.name} ${node.matches(".box") && field.value}`;
  } else if (node.matches("div")) {
    detail = `${node.classList[0]} ${node.dataset.figure}`;
  } else if (node.matches("input, option, iframe")) {
    detail = node.name || node.getAttribute("value") || node.getAttribute("src");
  }
  return `${node.nodeName} ${detail}`;
}

// The reader's own: a form with changes that are not sent yet, and what a button answered.
// Such a form also keeps its hidden fields, which may say which version was edited.
const isLeftAlone = (element) => element.matches("form[data-edited], output, .chart, iframe");

// These say that a press is being handled, which the server cannot know.
const OWN_ATTRIBUTES = ["aria-busy", "aria-disabled"];

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !OWN_ATTRIBUTES.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function patchElement(old, fresh, added) {
  const state = fresh.matches("[type=checkbox]") ? "checked" : "value";
  const wanted = fresh.matches("input:not([type=file]), select, textarea") ? fresh[state] : null;
  patchAttributes(old, fresh);
  patchChildren(old, fresh, added);
  if (wanted !== null && old[state] !== wanted) {
    old[state] = wanted;
    old.dispatchEvent(new Event("replaced", { bubbles: true }));
  }
}

// Returns the elements that are new on the page.
export function patchChildren(parent, fresh, added = []) {
  const unmatched = new Map();
  for (const node of parent.childNodes) {
    const key = identity(node);
    if (unmatched.has(key)) unmatched.get(key).push(node);
    else unmatched.set(key, [node]);
  }
  const pairs = [...fresh.childNodes].map((node) => [unmatched.get(identity(node))?.shift(), node]);
  for (const node of [...unmatched.values()].flat()) {
    if (node.nodeType === Node.ELEMENT_NODE) dropCharts(node);
    node.remove();
  }
  let previous = null;
  for (const [old, node] of pairs) {
    const placed = old ?? node;
    const isElement = node.nodeType === Node.ELEMENT_NODE;
    // Moving an element takes its focus, so one that already lies further on stays where it is.
    const follows = !previous || previous.compareDocumentPosition(placed) & Node.DOCUMENT_POSITION_FOLLOWING;
    const next = previous ? previous.nextSibling : parent.firstChild;
    if (next !== placed && !(old && isElement && follows)) parent.insertBefore(placed, next);
    previous = placed;
    if (!old) {
      if (isElement) added.push(node);
    } else if (!isElement) {
      if (old.data !== node.data) old.data = node.data;
    } else if (!isLeftAlone(old)) {
      patchElement(old, node, added);
    }
  }
  return added;
}
