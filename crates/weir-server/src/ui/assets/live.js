// Refreshes the page periodically, and patches only the nodes that differ. Every page also works without this script.

import { restoreSession } from './session.js';
import { patchWaitList, preservePointerTarget } from './waits.js';

const REFRESH_INTERVAL_MS = 600;

/**
 * Patches `current` to match `updated`, preserving focus, scroll positions and form input.
 * @param {Node} current
 * @param {Node} updated
 */
function patchNode(current, updated) {
  if (!(current instanceof Element && updated instanceof Element)) {
    if (current.nodeValue !== updated.nodeValue) current.nodeValue = updated.nodeValue;
    return;
  }
  if (current.hasAttribute('data-wait-list')) {
    patchWaitList(current, updated);
    return;
  }
  if (current.id && current.matches('form, details')) return;
  for (const name of current.getAttributeNames()) if (!updated.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of updated.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  const updatedIds = new Set(Array.from(updated.children, (child) => child.id));
  for (const child of [...current.children]) if (child.id && !updatedIds.has(child.id)) child.remove();
  let next = current.firstChild;
  for (const child of [...updated.childNodes]) {
    let match = next;
    const id = getNodeId(child);
    if (id) while (match && getNodeId(match) !== id) match = match.nextSibling;
    if (match && match.nodeName === child.nodeName && getNodeId(match) === id) {
      removeSiblings(next, match);
      patchNode(match, child);
      next = match.nextSibling;
    } else {
      current.insertBefore(child, next);
    }
  }
  removeSiblings(next, null);
}

/** @param {Node} node */
function getNodeId(node) {
  return node instanceof Element ? node.id : '';
}

/**
 * @param {ChildNode | null} first
 * @param {ChildNode | null} end
 */
function removeSiblings(first, end) {
  for (let node = first; node && node !== end;) {
    const removed = node;
    node = node.nextSibling;
    removed.remove();
  }
}

async function refreshPage() {
  const response = await fetch(location.href).catch(() => null);
  const html = response?.ok ? await response.text().catch(() => null) : null;
  preservePointerTarget(() => {
    document.documentElement.classList.toggle('is-offline', html === null);
    if (html === null) return;
    const updated = new DOMParser().parseFromString(html, 'text/html');
    document.title = updated.title;
    patchNode(document.body, updated.body);
  });
}

restoreSession();

// A page from the back/forward cache may show a stale action, or the data of a session that has ended.
window.addEventListener('pageshow', (event) => {
  if (event.persisted) location.reload();
});

for (const button of document.querySelectorAll('button[data-copy]')) {
  button.toggleAttribute('hidden', !navigator.clipboard);
  button.addEventListener('click', async () => {
    await navigator.clipboard.writeText(button.closest('.value')?.querySelector('pre')?.textContent ?? '');
    button.textContent = 'Copied';
  });
}

// A page that is not live becomes live when one of its waits is answered.
while (document.querySelector('[data-live], .wait')) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
  if (!document.hidden && document.body.hasAttribute('data-live')) await refreshPage();
}
