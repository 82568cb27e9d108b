// What both sides hold at a point of the canvas: the samples in the files, not what the screen shows.
const ARRAY_TYPES = {
  uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, float32: Float32Array, float64: Float64Array,
};
const unpacked = new WeakMap(); // by picture: a promise of its samples
const onePixel = document.createElement("canvas").getContext("2d", { willReadFrequently: true });

async function inflated(base64, ArrayType) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new ArrayType(await new Response(stream).arrayBuffer());
}

function samplesOf(picture) {
  if (!unpacked.has(picture)) {
    const { type, stored, compared } = picture.dataset;
    const arrays = [inflated(stored, ARRAY_TYPES[type]), compared && inflated(compared, Float32Array)];
    unpacked.set(picture, Promise.all(arrays));
  }
  return unpacked.get(picture);
}

// A float32 gets the fewest digits that name it.
function spelled(samples, index) {
  const value = samples[index];
  if (!(samples instanceof Float32Array) || !Number.isFinite(value)) return String(value);
  let digits = 1;
  while (Math.fround(Number(value.toPrecision(digits))) !== value) digits++;
  return String(Number(value.toPrecision(digits)));
}

async function embeddedValues(picture, pixel, channels) {
  const [stored, compared] = await samplesOf(picture);
  return channels.map((_, channel) => {
    const index = pixel * channels.length + channel;
    if (!compared || Object.is(compared[index], Math.fround(stored[index]))) return spelled(stored, index);
    return `${spelled(stored, index)} (${Number.isNaN(compared[index]) ? "missing" : Number(compared[index].toPrecision(6))})`;
  });
}

async function pixelValues(picture, x, y, channels) {
  await picture.decode();
  onePixel.drawImage(picture, x, y, 1, 1, 0, 0, 1, 1);
  const [red, green, blue, alpha] = onePixel.getImageData(0, 0, 1, 1).data;
  return (channels.length < 3 ? [red, alpha] : [red, green, blue, alpha]).slice(0, channels.length);
}

// The row of A and of B that lie on a row of the canvas; null for a side that has none there.
function rowsAt(runs, y) {
  for (const [a, b, rows] of runs) {
    if (y < rows) return { a: a === null ? null : a + y, b: b === null ? null : b + y };
    y -= rows;
  }
}

async function valuesOfSide(scene, pane, x, y) {
  const side = scene.sides[pane];
  const row = rowsAt(scene.runs, y)[pane];
  const isPastTheEnd = side.length !== null && row * side.columns + x >= side.length;
  if (row === null || x >= side.columns || isPastTheEnd) return "no pixel";
  const moved = row === y ? "" : `(y=${row}) `;
  for (const { box: [left, top, width, height], crop, isSharp, pictures } of scene.areas) {
    const picture = pictures[pane];
    const isInside = x >= left && x < left + width && y >= top && y < top + height;
    if (!isInside || !(picture.dataset.stored || crop || (isSharp && side.plain))) continue;
    const values = await (picture.dataset.stored
      ? embeddedValues(picture, (y - top) * width + x - left, side.channels)
      : pixelValues(picture, x - left, y - top, side.channels));
    const named = (value, channel) => (side.channels[channel] ? `${side.channels[channel]}=${value}` : value);
    return moved + values.map(named).join(" ");
  }
  return null;
}

async function describePoint(scene, x, y) {
  const [, , width, height] = scene.whole;
  if (x < 0 || y < 0 || x >= width || y >= height) return "";
  const panes = Object.keys(scene.sides);
  const values = await Promise.all(panes.map((pane) => valuesOfSide(scene, pane, x, y)));
  const sides = panes.map((pane, index) => `${scene.labels[pane]}: ${values[index]}`);
  const unknown = scene.changes.length ? "values are kept only in the dashed crops" : "values are not kept";
  const [left, top] = scene.corner;
  return [`x=${left + x}, y=${top + y}`, ...(values.includes(null) ? [unknown] : sides)].join(" · ");
}
