// Answers waits in place, and keeps a click from reaching a request that the user has not seen.
// Invariant: a wait's card is never removed or reordered, and keeps its size when the wait closes.

/** @type {{ x: number, y: number } | null} */
let pointerPosition = null;
for (const type of /** @type {const} */ (['pointermove', 'pointerdown', 'pointerover'])) {
  document.addEventListener(type, (event) => {
    pointerPosition = { x: event.clientX, y: event.clientY };
  });
}

// The second click of a double click can land on a button of the page that the first click opened.
document.addEventListener('click', (event) => {
  if (event.detail > 1 && event.target instanceof Element && event.target.closest('form[method=post] button')) {
    event.preventDefault();
  }
});

function findButtonUnderPointer() {
  const element = pointerPosition && document.elementFromPoint(pointerPosition.x, pointerPosition.y);
  return element?.closest('.wait button') ?? null;
}

/**
 * Calls `changeLayout`. If that puts another wait's button under the pointer, moves that wait's card down.
 * @param {() => void} changeLayout
 */
export function preservePointerTarget(changeLayout) {
  const previousButton = findButtonUnderPointer();
  changeLayout();
  const button = findButtonUnderPointer();
  const card = button?.closest('form');
  if (!card || button === previousButton) return;
  // The margin collapses with the previous card's, so it must exceed that too.
  const previousMargin = card.previousElementSibling && getComputedStyle(card.previousElementSibling).marginBottom;
  const margins = [getComputedStyle(card).marginTop, previousMargin ?? '0'].map(Number.parseFloat);
  card.style.marginTop = `${Math.max(...margins) + (card.querySelector('.actions')?.clientHeight ?? 0) + 8}px`;
}

/**
 * @param {string} url
 * @param {RequestInit} [options]
 */
async function fetchPage(url, options) {
  try {
    return new DOMParser().parseFromString(await (await fetch(url, options)).text(), 'text/html');
  } catch {
    return null;
  }
}

/**
 * Copies the decision from `waitPage` to `card`, and returns whether the wait has closed.
 * @param {HTMLFormElement} card
 * @param {Document | null} waitPage
 */
function showDecision(card, waitPage) {
  const decision = waitPage?.querySelector('.decision');
  if (!decision) return false;
  if (card.classList.contains('is-closed')) return true;
  card.classList.add('is-closed');
  card.querySelector('.actions')?.append(decision);
  for (const control of card.elements) control.toggleAttribute('disabled', true);
  return true;
}

/** @param {HTMLFormElement} card */
async function refreshDecision(card) {
  return showDecision(card, await fetchPage(card.dataset.waitUrl ?? ''));
}

/**
 * Appends the cards that are new in `updated`, and shows the decision of each card that `updated` no longer lists.
 * @param {Element} current
 * @param {Element} updated
 */
export function patchWaitList(current, updated) {
  const updatedIds = new Set(Array.from(updated.children, (card) => card.id));
  for (const card of current.querySelectorAll('form')) {
    if (!updatedIds.has(card.id) && !card.classList.contains('is-closed')) void refreshDecision(card);
  }
  current.append(...Array.from(updated.children).filter((card) => !document.getElementById(card.id)));
}

/**
 * @param {HTMLFormElement} card
 * @param {string} message
 */
function showError(card, message) {
  const alert = card.querySelector('.alert') ?? document.createElement('p');
  preservePointerTarget(() =>
    card.append(Object.assign(alert, { className: 'alert', role: 'alert', textContent: message })),
  );
}

document.addEventListener('submit', async (event) => {
  const card = event.target;
  if (!(card instanceof HTMLFormElement && card.matches('.wait'))) return;
  event.preventDefault();
  if (card.ariaBusy) return;
  card.ariaBusy = 'true';
  const body = new URLSearchParams();
  new FormData(card, event.submitter).forEach((value, name) => {
    body.append(name, String(value));
  });
  const page = await fetchPage(card.action, { method: 'POST', body });
  if (showDecision(card, page) || (await refreshDecision(card))) {
    // One refresh updates the inbox's badge, and lists the requests that arrived in the meantime.
    document.body.toggleAttribute('data-live', true);
  } else {
    const reason = page ? page.querySelector('main [role=alert]')?.textContent : 'The server is unreachable.';
    showError(card, reason ?? 'The answer was not recorded. Reload the page.');
  }
  card.ariaBusy = null;
});
