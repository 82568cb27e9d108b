// The list of pairs: its filters, its order, and which one is chosen.
const list = {
  pairs: all("nav a").map((link) => ({
    link,
    name: one("span", link).textContent,
    kind: link.dataset.kind,
    scores: JSON.parse(link.dataset.scores), // for each order: how bad the pair is, and its figure
    usualFigure: one("small", link).textContent,
    section: document.getElementById(link.getAttribute("href").slice(1)),
  })),
  shown: [],
  chosen: null,
  order: "",

  named(name) {
    return this.pairs.find((pair) => pair.name === name);
  },

  sort(order) {
    if (order === this.order) return;
    this.order = order;
    const badness = (pair) => pair.scores[order]?.[0] ?? -Number.MAX_VALUE;
    this.pairs.sort((first, second) => badness(second) - badness(first) || first.place - second.place);
    for (const pair of this.pairs) one("small", pair.link).textContent = pair.scores[order]?.[1] ?? pair.usualFigure;
    one("nav").append(...this.pairs.map((pair) => pair.link));
  },

  filter(kinds, words) {
    for (const pair of this.pairs) {
      const isNamed = pair.name.toLowerCase().includes(words.toLowerCase());
      pair.link.hidden = !isNamed || (kinds.length > 0 && !kinds.includes(pair.kind));
    }
    this.shown = this.pairs.filter((pair) => !pair.link.hidden);
  },

  // Only the chosen link takes the Tab key, so that the toolbar is a few presses away.
  choose(pair) {
    const hadFocus = one("nav").contains(document.activeElement);
    this.mark(false);
    this.chosen = pair;
    this.mark(true);
    if (pair) this.scrollTo(pair.link);
    if (hadFocus) pair?.link.focus({ preventScroll: true });
  },

  // scrollIntoView would move the page too, which on a phone takes the pictures out of sight.
  scrollTo(link) {
    const [frame, box] = [one("nav"), link].map((element) => element.getBoundingClientRect());
    one("nav").scrollTop += Math.min(box.top - frame.top, 0) + Math.max(box.bottom - frame.bottom, 0);
  },

  mark(isChosen) {
    if (!this.chosen) return;
    this.chosen.link.tabIndex = isChosen ? 0 : -1;
    this.chosen.link.setAttribute("aria-current", isChosen);
    this.chosen.section.classList.toggle("shown", isChosen);
  },

  neighbour(by) {
    return this.shown[this.shown.indexOf(this.chosen) + by];
  },
};

list.pairs.forEach((pair, place) => {
  pair.place = place;
  pair.link.tabIndex = -1;
});
