// Builds and updates the page. Strings only ever become text nodes or attribute values.

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Gives `parent` these children, changing only what differs, so that a selection or focus stays. */
export function update(parent, ...children) {
  const wanted = nodes(children);
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (node instanceof Element) updateElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

export const card = (id, title, aside, ...children) =>
  html("section", { id, class: "card" }, html("h2", {}, title, html("small", {}, aside)), children);

/** `tone` is "good", "quiet", "warning" or "bad". */
export const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);

export const note = (...text) => html("p", { class: "note" }, text);

/** Columns whose heading starts with ">" are aligned to the right. */
export function table(headings, rows) {
  const align = (index) => ({ class: headings[index].startsWith(">") ? "number" : null });
  const head = headings.map((text, index) => html("th", align(index), text.replace(">", "")));
  const body = rows.map((cells) =>
    html(
      "tr",
      {},
      cells.map((cell, index) => html("td", align(index), cell)),
    ),
  );
  return html(
    "div",
    { class: "scroll" },
    html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, body)),
  );
}

/** The `most` items that rank highest, and a note on the rest. Equals keep their order. */
export function worst(items, most, rank, what) {
  const shown = items.toSorted((a, b) => rank(b) - rank(a)).slice(0, most);
  const rest = items.length - shown.length;
  return [
    shown,
    rest > 0 && note(`The worst come first; ${rest.toLocaleString("en")} more ${what}.`),
  ];
}

function updateElement(old, wanted) {
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, ...wanted.childNodes);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

function nodes(children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false);
  return present.map((child) => (child instanceof Node ? child : new Text(child)));
}
