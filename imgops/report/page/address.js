// The address holds what is shown, so that links, reloading and Back all work.
const address = {
  read() {
    const found = new URLSearchParams(location.hash.slice(1));
    const get = (name) => found.get(name) ?? "";
    return { pair: get("pair"), kinds: get("kinds"), search: get("search"), sort: get("sort"), view: get("view") };
  },

  // Back undoes a step; any other change takes the place of the last.
  write(state, isStep) {
    const given = Object.entries(state).filter(([, value]) => value);
    const hash = `#${new URLSearchParams(given)}`;
    if (hash !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", hash);
  },
};
