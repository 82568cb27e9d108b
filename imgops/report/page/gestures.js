// The mouse and fingers on the pictures: drag to pan, wheel or pinch to zoom, and point for the values.
const pressed = new Map(); // by pointer: where it last was
let lastQuestion = 0;

function fromCorner(event) {
  const frame = event.target.closest(".window").getBoundingClientRect();
  return [event.clientX - frame.left, event.clientY - frame.top];
}

// The point is given from the corner of a window.
async function showValues([left, top]) {
  const x = Math.floor((left - viewer.corner[0]) / viewer.zoom);
  const y = Math.floor((top - viewer.corner[1]) / viewer.zoom);
  const question = ++lastQuestion;
  const scene = viewer.scene;
  const answer = await describePoint(scene, x, y);
  if (question === lastQuestion && scene === viewer.scene) one("#pointer").textContent = answer;
}

function showValuesInMiddle() {
  const frame = viewer.frame();
  showValues([frame.width / 2, frame.height / 2]);
}

function drag(event) {
  const before = pressed.get(event.pointerId);
  const other = [...pressed.values()].find((each) => each !== before);
  pressed.set(event.pointerId, event);
  if (!other) return viewer.panBy(before.clientX - event.clientX, before.clientY - event.clientY);
  const distance = (finger) => Math.hypot(finger.clientX - other.clientX, finger.clientY - other.clientY) || 1;
  viewer.zoomBy(distance(event) / distance(before));
}

for (const frame of all(".window", panes)) {
  frame.onpointerdown = (event) => {
    if (event.button !== 0) return;
    frame.setPointerCapture(event.pointerId);
    pressed.set(event.pointerId, event);
    showValues(fromCorner(event));
  };
  frame.onpointermove = (event) => {
    if (pressed.has(event.pointerId)) drag(event);
    showValues(fromCorner(event));
  };
  frame.onpointerup = frame.onpointercancel = (event) => pressed.delete(event.pointerId);
  frame.onwheel = (event) => {
    event.preventDefault();
    const [left, top] = fromCorner(event);
    viewer.zoomBy(2 ** (-event.deltaY / 300), left - frame.offsetWidth / 2, top - frame.offsetHeight / 2);
  };
}
one(".divider").oninput = (event) => setProperties(panes, { swipe: `${event.target.value}%` });
