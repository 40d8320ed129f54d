// A part of a field in an <svg>, whose units are pixels of the photograph.
class Viewer {
  field = null;
  #box = { x: 0, y: 0, side: 1 };

  constructor(svg) {
    this.svg = svg;
  }

  static element(name, attributes, ...children) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", name);
    for (const [attribute, value] of Object.entries(attributes)) element.setAttribute(attribute, value);
    element.append(...children);
    return element;
  }

  // A cell's own picture is sharper than the field's, and is there even if the page was sent without that.
  show(field, cell, margin) {
    const frame = { width: field.width, height: field.height, preserveAspectRatio: "none" };
    const layers = [["picture", field.picture], ["found", field.marks]].filter(([, href]) => href);
    if (field !== this.field) {
      const images = layers.map(([name, href]) => Viewer.element("image", { ...frame, href, class: name }));
      this.svg.replaceChildren(...images, Viewer.element("g", { class: "own" }), Viewer.element("g", { class: "marks" }));
    }
    this.field = field;
    const own = this.svg.querySelector(".own");
    own.replaceChildren();
    if (margin && cell?.picture) {
      const side = 0.96 * margin * cell.width;
      const place = { x: cell.x - side / 2, y: cell.y - side / 2, width: side, height: side, viewBox: ".02 .02 .96 .96" };
      own.append(Viewer.element("svg", place, Viewer.element("image", { href: cell.picture, width: 2, height: 1 })));
    }
  }

  // Each mark has a place, a width and a class.
  mark(marks) {
    const circles = marks.map(({ x, y, width, kind }) => Viewer.element("circle", { cx: x, cy: y, r: width / 2, class: kind }));
    this.svg.querySelector(".marks").replaceChildren(...circles);
  }

  look(x, y, side) {
    const { width, height } = this.field;
    const within = (value, low, high) => Math.min(Math.max(value, low), high);
    side = within(side, 0.7 * this.field.cell_width, 1.2 * Math.max(width, height));
    [x, y] = [within(x, 0, width), within(y, 0, height)];
    this.#box = { x, y, side };
    this.svg.setAttribute("viewBox", [x - side / 2, y - side / 2, side, side].join(" "));
  }

  lookAtAll() {
    const { width, height } = this.field;
    const { width: across, height: down } = this.svg.getBoundingClientRect();
    this.look(width / 2, height / 2, Math.min(across, down) * Math.max(width / across, height / down) || width);
  }

  zoom(factor, around = this.#box) {
    const before = this.#box;
    this.look(before.x, before.y, before.side / factor);
    const kept = this.#box.side / before.side;
    this.look(around.x + (before.x - around.x) * kept, around.y + (before.y - around.y) * kept, this.#box.side);
  }

  move(across, down) {
    const { x, y, side } = this.#box;
    this.look(x + across * side, y + down * side, side);
  }

  // Dragging moves it, and the wheel or two fingers zoom. `onTap` gets the place of a click that did neither.
  listen(onTap) {
    const [svg, pointers] = [this.svg, new Map()];
    const placeOf = ({ clientX, clientY }) => new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
    const apart = (one, other) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY);
    let start, hasMoved;
    svg.addEventListener("pointerdown", (event) => {
      pointers.set(event.pointerId, event);
      [start, hasMoved] = [event, pointers.size > 1];
    });
    addEventListener("pointermove", (event) => {
      const last = pointers.get(event.pointerId);
      if (!last || !(hasMoved ||= apart(event, start) > 6)) return;
      const other = [...pointers.values()].find((pointer) => pointer !== last);
      const [from, to] = [placeOf(last), placeOf(event)];
      if (other) this.zoom(apart(event, other) / apart(last, other), placeOf(other));
      else this.move((from.x - to.x) / this.#box.side, (from.y - to.y) / this.#box.side);
      pointers.set(event.pointerId, event);
    });
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, (event) => pointers.delete(event.pointerId));
    svg.addEventListener("click", (event) => {
      const { x, y } = placeOf(event);
      const { width, height } = this.field;
      if (!hasMoved && event.detail < 2 && x >= 0 && y >= 0 && x <= width && y <= height) onTap({ x, y });
    });
    svg.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(event.deltaY < 0 ? 1.25 : 0.8, placeOf(event));
    });
  }
}
