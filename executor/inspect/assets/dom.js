// Building and updating the page. Strings only ever become text nodes and
// attribute values, never markup.

const svgTags = new Set(["svg", "path"]);

// h creates an element, as in hyperscript. An attribute whose value is a function is a listener.
// Attributes and children that are false or undefined are omitted.
export function h(tag, attributes, ...children) {
  const element = svgTags.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== false && value !== undefined;

// patchChildren makes the children of parent equal to nodes. It changes only what
// differs, so that focus, selection and scroll positions are preserved. An element
// with a data-key is matched by that, and any other by its index among those
// that have none. A reused element keeps its old listeners and its style.
export function patchChildren(parent, nodes) {
  const getKey = (node) => node.dataset?.key;
  const old = Map.groupBy(parent.childNodes, getKey);
  const children = nodes.map((node) => {
    const match = old.get(getKey(node))?.shift();
    if (match?.nodeName !== node.nodeName) return node;
    if (!match.isEqualNode(node)) updateNode(match, node);
    return match;
  });
  const retained = new Set(children);
  for (const child of [...parent.childNodes]) {
    if (!retained.has(child)) child.remove();
  }

  // Moving an element clears its focus, so the focused element is never moved.
  let next = parent.firstChild;
  for (const node of children) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function updateNode(old, node) {
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "style" && !node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, [...node.childNodes]);
}
