"use strict";
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const main = one("main");
const links = all("nav a");
const VIEWS = all("#toolbar [data-view]");
const BLINK_MILLISECONDS = 500;
const MOST_ZOOM = 64;

let current = null; // the chosen pair's link
let panes = null; // its pictures, if it has any
let camera = { x: 0, y: 0, zoom: 1, aim: "size" }; // the picture's point in the middle of each window
let blinker = null;

const numbers = (name) => panes.dataset[name].split(",").map(Number);
const visibleWindow = () => all(".window", panes).find((each) => each.offsetWidth).getBoundingClientRect();

function draw() {
  const frame = visibleWindow();
  const [width, height] = numbers("size");
  camera.x = Math.min(Math.max(camera.x, 0), width);
  camera.y = Math.min(Math.max(camera.y, 0), height);
  panes.style.setProperty("--zoom", camera.zoom);
  panes.style.setProperty("--left", `${Math.round(frame.width / 2 - camera.x * camera.zoom)}px`);
  panes.style.setProperty("--top", `${Math.round(frame.height / 2 - camera.y * camera.zoom)}px`);
  panes.classList.toggle("sharp", camera.zoom >= 1);
  one("#zoom-level").textContent = `${Math.round(camera.zoom * 100)}%`;
}

// Show the whole picture ("size") or the change ("focus").
function aim(target) {
  if (!panes) return;
  const [x, y, width, height] = target === "size" ? [0, 0, ...numbers("size")] : numbers("focus");
  const room = panes.getBoundingClientRect();
  const across = Math.min(room.width / 3 / width, room.height / height);
  panes.classList.toggle("stacked", Math.min(room.width / width, (room.height / 3 - 30) / height) > across * 1.2);
  const frame = visibleWindow();
  const fitting = Math.min(frame.width / width, frame.height / height) * (target === "size" ? 1 : 0.8);
  // At a whole zoom every pixel is a square of the same size.
  const zoom = fitting >= 1 ? Math.min(Math.floor(fitting), 16) : target === "size" ? fitting : 1;
  camera = { x: x + width / 2, y: y + height / 2, zoom, aim: target };
  draw();
}

// Zoom about a point, given from the middle of the window.
function zoomBy(factor, dx = 0, dy = 0) {
  if (!panes) return;
  const zoom = Math.min(Math.max(camera.zoom * factor, 0.005), MOST_ZOOM);
  const shift = 1 / camera.zoom - 1 / zoom;
  camera = { x: camera.x + dx * shift, y: camera.y + dy * shift, zoom, aim: null };
  draw();
}

function refresh() {
  if (panes && camera.aim) aim(camera.aim);
  else if (panes) draw();
}

function setView(name) {
  main.dataset.view = name;
  VIEWS.forEach((button) => button.setAttribute("aria-pressed", button.dataset.view === name));
  clearInterval(blinker);
  if (name === "blink") blinker = setInterval(() => main.classList.toggle("second"), BLINK_MILLISECONDS);
  refresh();
}

function choose(link) {
  current?.removeAttribute("aria-current");
  one("section.shown")?.classList.remove("shown");
  current = link;
  const section = link && one(link.hash);
  panes = section && one(".panes", section);
  all("#toolbar button:not(#next, #previous)").forEach((button) => (button.disabled = !panes));
  if (!link) return;
  link.setAttribute("aria-current", "true");
  link.scrollIntoView({ block: "nearest" });
  section.classList.add("shown");
  aim(camera.aim ?? "size");
}

function visit(link) {
  choose(link);
  history.replaceState(null, "", link.hash);
}

function step(by) {
  const shown = links.filter((link) => !link.hidden);
  const next = shown[shown.indexOf(current) + by];
  if (next) visit(next);
}

function filter() {
  const kinds = all(".filters [aria-pressed=true]").map((button) => button.dataset.filter);
  const words = one("#search").value.toLowerCase();
  for (const link of links) {
    const named = one("span", link).textContent.toLowerCase().includes(words);
    link.hidden = !named || (kinds.length > 0 && !kinds.includes(link.dataset.kind));
  }
  const first = links.find((link) => !link.hidden);
  one("#no-match").hidden = Boolean(first);
  if (!current || current.hidden) choose(first);
}

function fromMiddle(event) {
  const frame = event.target.closest(".window").getBoundingClientRect();
  return [event.clientX - frame.left - frame.width / 2, event.clientY - frame.top - frame.height / 2];
}

const toggleBlink = () => setView(main.dataset.view === "blink" ? "side" : "blink");
const BUTTONS = {
  "zoom-change": () => aim("focus"),
  "zoom-fit": () => aim("size"),
  "zoom-in": () => zoomBy(2),
  "zoom-out": () => zoomBy(0.5),
  "zoom-level": () => zoomBy(1 / camera.zoom),
  next: () => step(1),
  previous: () => step(-1),
};
const KEYS = {
  j: BUTTONS.next, n: BUTTONS.next, ArrowDown: BUTTONS.next, ArrowRight: BUTTONS.next,
  k: BUTTONS.previous, p: BUTTONS.previous, ArrowUp: BUTTONS.previous, ArrowLeft: BUTTONS.previous,
  z: BUTTONS["zoom-change"], f: BUTTONS["zoom-fit"],
  "+": BUTTONS["zoom-in"], "=": BUTTONS["zoom-in"], "-": BUTTONS["zoom-out"],
  b: toggleBlink,
  "/": () => one("#search").focus(),
};

for (const [id, action] of Object.entries(BUTTONS)) one(`#${id}`).onclick = action;
VIEWS.forEach((button, index) => {
  const name = button.dataset.view;
  button.onclick = KEYS[index + 1] = name === "blink" ? toggleBlink : () => setView(name);
});
for (const button of all(".filters button")) {
  button.onclick = () => {
    button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
    filter();
  };
}
one("#search").oninput = filter;
one("nav").onclick = (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  visit(link);
};
document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("#search")) {
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
  } else if (KEYS[event.key] && !(event.target.matches(".divider") && event.key.startsWith("Arrow"))) {
    event.preventDefault();
    KEYS[event.key]();
  }
};
main.oninput = (event) => panes.style.setProperty("--swipe", `${event.target.value}%`);
main.onpointerdown = (event) => event.target.closest(".window")?.setPointerCapture(event.pointerId);
main.onpointermove = (event) => {
  if (!event.target.closest(".window")) return;
  if (event.buttons) {
    camera.x -= event.movementX / camera.zoom;
    camera.y -= event.movementY / camera.zoom;
    camera.aim = null;
    draw();
  }
  const [dx, dy] = fromMiddle(event);
  one("#pointer").textContent = `x=${Math.floor(camera.x + dx / camera.zoom)}, y=${Math.floor(camera.y + dy / camera.zoom)}`;
};
main.addEventListener("wheel", (event) => {
  if (!event.target.closest(".window")) return;
  event.preventDefault();
  zoomBy(2 ** (-event.deltaY / 300), ...fromMiddle(event));
}, { passive: false });
const followAddress = () => choose(links.find((link) => link.hash === location.hash) ?? links[0]);
window.onresize = refresh;
window.onhashchange = followAddress;

document.body.classList.add("live");
followAddress();
