// The chosen pair's pictures, and the camera that all the panes share.
const LEAST_ZOOM = 0.001, MOST_ZOOM = 64, MOST_AIMED_ZOOM = 16;
const LONGEST_ELEMENT = 16e6; // browsers misplace anything longer
const LEAST_USEFUL_FIT = 0.2; // a picture that would be smaller opens at its first change
const MOST_BLUR = 1.5; // and so does one whose reduced pixels would be larger than this on the screen
const CONTEXT = [32, 12]; // pixels beside and above a change, enough for the word that it is in
const CAPTION_HEIGHT = 34;
const panes = one("#viewer .panes");

const liveCopy = (img) => Object.assign(img.cloneNode(), { loading: "eager", draggable: false });

// What the page holds of a pair, read from the pictures that it shows without scripts.
function sceneOf(section) {
  const holder = one(".pictures", section);
  if (!holder) return null;
  const areas = all(".area", holder).map((area) => ({
    box: area.dataset.box.split(",").map(Number),
    crop: area.dataset.crop,
    isSharp: area.classList.contains("sharp"),
    pictures: Object.fromEntries(all("img", area).map((img) => [img.dataset.pane, liveCopy(img)])),
  }));
  const labels = { a: section.classList.contains("added") ? "B" : "A", b: "B", highlight: "Highlight" };
  return { ...JSON.parse(holder.dataset.geometry), holder, areas, overview: areas.at(-1), labels };
}

function placed(element, [x, y, width, height], className) {
  element.className = className;
  setProperties(element, { x, y, w: width, h: height });
  return element;
}

function layersOf(scene, pane) {
  const { overview, reduction } = scene;
  const covered = overview.box.map((length) => Math.ceil(length / reduction) * reduction);
  const layers = [placed(overview.pictures[pane], covered, reduction > 1 ? "" : "sharp")];
  const hasValues = ([name, side]) => side.plain || overview.pictures[name].dataset.stored;
  const hasAllValues = overview.isSharp && Object.entries(scene.sides).every(hasValues);
  for (const crop of hasAllValues ? [] : scene.areas.slice(0, -1)) {
    layers.push(placed(crop.pictures[pane], crop.box, "sharp crop"));
  }
  const frames = pane === "highlight" ? scene.changes : [];
  return [...layers, ...frames.map((box) => placed(document.createElement("div"), box, "frame"))];
}

// How many panes to put in a row, so that an area of this size is largest. One row wins unless it is clearly worse.
function panesAcross(count, width, height) {
  const room = panes.getBoundingClientRect();
  const zoomWith = (across) => {
    const down = Math.ceil(count / across);
    const zoom = Math.min(room.width / across / width, (room.height / down - CAPTION_HEIGHT) / height);
    return across === count ? zoom * 1.2 : zoom;
  };
  return [count, 1, 2].reduce((best, across) => (zoomWith(across) > zoomWith(best) ? across : best));
}

const viewer = {
  scene: null,
  x: 0, y: 0, // the point of the canvas in the middle of each window
  zoom: 1,
  change: -1, // the last one that was zoomed to
  aim: null, // "whole" or "change", until the camera is moved by hand
  preferredAim: null, // the last that was asked for, which the next pair opens with

  show(section) {
    const scene = (this.scene = section ? sceneOf(section) : null);
    one("#viewer").hidden = !scene;
    if (!scene) return;
    scene.holder.after(one("#viewer"));
    one("#pointer").textContent = "";
    for (const [pane, label] of Object.entries(scene.labels)) {
      const figure = one(`figure.${pane}`, panes);
      figure.hidden = !scene.overview.pictures[pane];
      one("b", figure).textContent = label;
      one("span", figure).textContent = scene.holder.dataset[pane] ?? "";
      one(".canvas", figure).replaceChildren(...(figure.hidden ? [] : layersOf(scene, pane)));
    }
    panes.classList.toggle("incomplete", Object.keys(scene.overview.pictures).length < 3);
    setProperties(panes, { width: scene.whole[2], height: scene.whole[3] });
    this.change = -1;
    this.aimAt("whole");
    const isUnclear = this.zoom < LEAST_USEFUL_FIT || (scene.reduction > 1 && this.zoom * scene.reduction > MOST_BLUR);
    if (this.preferredAim ? this.preferredAim === "change" : isUnclear) this.stepChange(1);
  },

  frame() {
    return all(".window", panes).find((each) => each.offsetWidth).getBoundingClientRect();
  },

  draw() {
    const frame = this.frame();
    const [, , width, height] = this.scene.whole;
    this.zoom = Math.min(this.zoom, LONGEST_ELEMENT / Math.max(width, height));
    this.x = clamp(this.x, 0, width);
    this.y = clamp(this.y, 0, height);
    const left = Math.round(frame.width / 2 - this.x * this.zoom);
    const top = Math.round(frame.height / 2 - this.y * this.zoom);
    this.corner = [left, top];
    setProperties(panes, { zoom: this.zoom, left: `${left}px`, top: `${top}px` });
    panes.classList.toggle("magnified", this.zoom >= 1);
    panes.classList.toggle("whole", this.aim === "whole");
    one("#zoom-level").textContent = `${(this.zoom * 100).toFixed(this.zoom < 0.01 ? 1 : 0)}%`;
    const count = this.scene.changes.length;
    const several = this.aim === "change" ? `Change ${this.change + 1} of ${count}` : `Zoom to change (${count})`;
    one("#zoom-change").textContent = count > 1 ? several : "Zoom to change";
  },

  // The change with some room around it; or, where only a part of it is sharp, that part.
  changeBox() {
    const { changes, cropOf, areas, reduction, whole } = this.scene;
    const [x, y, width, height] = changes[this.change];
    const crop = areas.find((area) => area.crop === String(cropOf[this.change]))?.box;
    if (reduction > 1 && crop && (crop[2] < width || crop[3] < height)) return crop;
    const [beside, above] = CONTEXT.map((pixels, axis) => Math.min(pixels, whole[2 + axis] / 8));
    return [x - beside, y - above, width + 2 * beside, height + 2 * above];
  },

  aimAt(aim) {
    const [x, y, width, height] = aim === "whole" ? this.scene.whole : this.changeBox();
    setProperties(panes, { across: panesAcross(Object.keys(this.scene.overview.pictures).length, width, height) });
    const frame = this.frame();
    const fitting = Math.max(Math.min(frame.width / width, frame.height / height), LEAST_ZOOM);
    // At a whole zoom every pixel is a square of the same size.
    const zoom = fitting >= 1 ? Math.min(Math.floor(fitting), MOST_AIMED_ZOOM) : fitting;
    Object.assign(this, { x: x + width / 2, y: y + height / 2, zoom, aim });
    this.draw();
  },

  stepChange(by) {
    const count = this.scene.changes.length;
    if (!count) return;
    if (this.change < 0) this.change = by > 0 ? 0 : count - 1;
    else this.change = (this.change + by + count) % count;
    this.aimAt("change");
  },

  // About a point, given from the middle of the window.
  zoomBy(factor, dx = 0, dy = 0) {
    const zoom = clamp(this.zoom * factor, LEAST_ZOOM, MOST_ZOOM);
    const shift = 1 / this.zoom - 1 / zoom;
    Object.assign(this, { x: this.x + dx * shift, y: this.y + dy * shift, zoom, aim: null });
    this.draw();
  },

  // By pixels of the screen.
  panBy(dx, dy) {
    Object.assign(this, { x: this.x + dx / this.zoom, y: this.y + dy / this.zoom, aim: null });
    this.draw();
  },

  refresh() {
    if (!this.scene) return;
    if (this.aim) this.aimAt(this.aim);
    else this.draw();
  },
};
