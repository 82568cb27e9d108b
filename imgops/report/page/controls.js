// The buttons and keys. Whatever they change of the address, `show` brings the page into line with.
const VIEWS = all("#toolbar [data-view]").map((button) => button.dataset.view);
const BLINK_MILLISECONDS = 500;
const PAN_STEP = 60;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let state = null;
let blinker = null;

const chosenKinds = () => state.kinds.split(",").filter(Boolean);

function showView() {
  const view = VIEWS.includes(state.view) ? state.view : VIEWS[0];
  if (view === main.dataset.view) return;
  main.dataset.view = view;
  for (const button of all("#toolbar [data-view]")) button.setAttribute("aria-pressed", button.dataset.view === view);
  clearInterval(blinker);
  if (view === "blink") blinker = setInterval(() => main.classList.toggle("second"), BLINK_MILLISECONDS);
  viewer.refresh();
}

function showList() {
  for (const button of all("[data-filter]")) {
    button.setAttribute("aria-pressed", chosenKinds().includes(button.dataset.filter));
  }
  if (one("#search").value !== state.search) one("#search").value = state.search;
  one("#sort").value = state.sort;
  list.sort(state.sort);
  list.filter(chosenKinds(), state.search);
}

function showPair(pair) {
  one("#no-match").hidden = Boolean(pair);
  one("#no-match").textContent = state.pair ? `This report does not list ${state.pair}.` : "Nothing matches.";
  const isNew = pair !== list.chosen;
  list.choose(pair);
  if (isNew) viewer.show(pair?.section);
  for (const button of all("#toolbar button:not(#next, #previous)")) button.disabled = !viewer.scene;
  for (const button of all("[aria-label=Change] button")) button.disabled = !viewer.scene?.changes.length;
}

function show(newState, isStep = false) {
  state = newState;
  showList();
  let pair = list.named(state.pair);
  // A link to a pair that this report lacks must not show another in its place.
  if (pair ? pair.link.hidden : !state.pair) {
    pair = list.shown[0];
    state.pair = pair?.name ?? "";
  }
  showView();
  showPair(pair);
  address.write(state, isStep);
}

const changed = (changes) => ({ ...state, pair: list.chosen?.name ?? "", ...changes });
const go = (changes) => show(changed(changes), true);
const adjust = (changes) => show(changed(changes));
const setView = (view) => adjust({ view: view === VIEWS[0] || (view === "blink" && state.view === view) ? "" : view });

function stepPair(by) {
  const pair = list.neighbour(by);
  if (pair) go({ pair: pair.name });
}

function stepChange(by) {
  viewer.preferredAim = "change";
  viewer.stepChange(by);
}

function fit() {
  viewer.preferredAim = "whole";
  viewer.aimAt("whole");
}

const onPictures = (action) => () => viewer.scene && action();
const BUTTONS = {
  next: () => stepPair(1),
  previous: () => stepPair(-1),
  "zoom-change": onPictures(() => stepChange(1)),
  "change-after": onPictures(() => stepChange(1)),
  "change-before": onPictures(() => stepChange(-1)),
  "zoom-fit": onPictures(fit),
  "zoom-in": onPictures(() => viewer.zoomBy(2)),
  "zoom-out": onPictures(() => viewer.zoomBy(0.5)),
  "zoom-level": onPictures(() => viewer.zoomBy(1 / viewer.zoom)),
};
const KEYS = {
  j: BUTTONS.next, n: BUTTONS.next, ArrowDown: BUTTONS.next, ArrowRight: BUTTONS.next,
  k: BUTTONS.previous, p: BUTTONS.previous, ArrowUp: BUTTONS.previous, ArrowLeft: BUTTONS.previous,
  z: BUTTONS["change-after"], Z: BUTTONS["change-before"], f: BUTTONS["zoom-fit"],
  "+": BUTTONS["zoom-in"], "=": BUTTONS["zoom-in"], "-": BUTTONS["zoom-out"],
  ...Object.fromEntries(VIEWS.map((view, index) => [index + 1, () => setView(view)])),
  b: () => setView("blink"),
  "/": () => one("#search").focus(),
};

function actionOf(event) {
  const arrow = ARROWS[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey) return null;
  if (event.target.matches("#search")) return ["Enter", "Escape"].includes(event.key) && (() => event.target.blur());
  if (arrow && event.target.matches(".divider, select")) return null;
  if (arrow && event.shiftKey) {
    return onPictures(() => {
      viewer.panBy(arrow[0] * PAN_STEP, arrow[1] * PAN_STEP);
      showValuesInMiddle();
    });
  }
  return KEYS[event.key];
}

document.onkeydown = (event) => {
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
};
for (const [id, action] of Object.entries(BUTTONS)) one(`#${id}`).onclick = action;
for (const button of all("#toolbar [data-view]")) button.onclick = () => setView(button.dataset.view);
for (const button of all("[data-filter]")) {
  button.onclick = () => {
    const kinds = new Set(chosenKinds());
    if (!kinds.delete(button.dataset.filter)) kinds.add(button.dataset.filter);
    go({ kinds: [...kinds].join(",") });
  };
}
one("#search").oninput = (event) => (state.search ? adjust : go)({ search: event.target.value });
one("#sort").onchange = (event) => go({ sort: event.target.value, pair: "" });
one("nav").onclick = (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  go({ pair: one("span", link).textContent });
  main.scrollIntoView({ block: "nearest" });
};
window.onresize = () => viewer.refresh();
window.onhashchange = () => show(address.read());

document.body.classList.add("live");
show(address.read());
