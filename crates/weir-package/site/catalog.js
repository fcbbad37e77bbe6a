// @ts-check

const registryUrlLabel = document.getElementById('here');
if (registryUrlLabel) registryUrlLabel.textContent = new URL('..', location.href).href;

const searchInput = document.querySelector('input');
const countLabel = document.getElementById('count');
if (searchInput && countLabel) {
  /** @type {NodeListOf<HTMLElement>} */
  const items = document.querySelectorAll('.cards li');
  const cards = [...items].map((item) => ({ item, text: (item.textContent ?? '').toLowerCase() }));
  const filterCards = () => {
    const terms = searchInput.value.toLowerCase().split(/\s+/);
    for (const { item, text } of cards) item.hidden = !terms.every((term) => text.includes(term));
    countLabel.textContent = `${cards.filter(({ item }) => !item.hidden).length} of ${cards.length}`;
  };
  searchInput.addEventListener('input', filterCards);
  filterCards();
}
