// The review itself: one cell beside its field, and the verdicts to give it.
class Desk {
  static SETTINGS = "giemsa-reader";
  // In cells' widths.
  static ENLARGEMENTS = [2.2, 1.2, 4.5];
  static CELLS_IN_THE_FIELD = 9;
  #root = document.querySelector("#desk");
  #closeUp = new Viewer(this.#find(".close-up"));
  #field = new Viewer(this.#find(".field"));
  // What is shown: a field, maybe a cell in it, and how the queue chose that, if it did.
  #now = null;
  #earlier = [];
  #undo = [];
  #enlargement = 0;
  #batch;
  #verdicts;
  #queue;
  #onChange;

  constructor(batch, verdicts, queue, onChange) {
    [this.#batch, this.#verdicts, this.#queue, this.#onChange] = [batch, verdicts, queue, onChange];
    const { reader = "", isBlind = false } = this.#remember() ?? {};
    this.#find("[name=reader]").value = queue.reader = reader;
    this.#find("[name=blind]").checked = queue.isBlind = isBlind || location.hash === "#blind";
    this.#listen();
    if (queue.isBlind) this.open();
  }

  open({ patient = null, field, cell } = {}) {
    this.#queue.patient = patient;
    if (!this.#root.open) this.#root.showModal();
    // Or else the letters of a name would be verdicts.
    (this.#queue.reader ? this.#root : this.#find("[name=reader]")).focus();
    if (field) this.#go({ field, cell });
    else this.#goOn();
  }

  refresh() {
    const [queue, verdicts, now] = [this.#queue, this.#verdicts, this.#now];
    document.body.classList.toggle("blind", queue.isBlind);
    const progress = queue.progress();
    this.#onChange(progress);
    if (!now) return;
    const { field, cell } = now;
    const given = cell ? queue.verdictsOn(cell) : [];
    const mine = given.filter((verdict) => queue.isMine(verdict)).flatMap(({ label }) => label.split(" "));
    for (const button of this.#root.querySelectorAll("[data-label]")) {
      button.ariaPressed = mine.includes(button.dataset.label);
      button.disabled = !cell || !this.#shows(now);
    }
    this.#find("[data-do=undo]").disabled = !this.#undo.length;
    this.#find("[data-do=everyone]").hidden = !queue.patient;
    const score = cell?.probability == null ? "" : `${Math.round(100 * cell.probability)}% suspect. `;
    this.#say("patient", field.patient.name);
    this.#say("result", field.patient.result).dataset.result = field.patient.result;
    this.#say("progress", describeProgress(field.patient, progress));
    this.#say("place", `${score}${field.id}${cell ? ` at ${Math.round(cell.x)}, ${Math.round(cell.y)}` : ""}`);
    this.#say("given", given.map(({ label, reader }) => (reader ? `${label} (${reader})` : label)).join("; "));
    this.#say("notice", this.#notice(now));
    const judged = queue.verdictsIn(field).map((verdict) => ({
      ...verdict,
      width: 1.2 * (Queue.cellAt(field, verdict)?.width ?? field.cell_width),
      kind: Queue.isParasite(verdict) ? "confirmed" : "dismissed",
    }));
    const current = cell ? [{ ...cell, width: 1.5 * cell.width, kind: "current" }] : [];
    this.#field.mark([...judged, ...current]);
    this.#closeUp.mark(current);
    Object.assign(this.#root.dataset, { field: field.id, x: cell?.x ?? "", y: cell?.y ?? "" });
  }

  #notice(now) {
    if (!this.#shows(now)) return "This picture is missing. Keep the report beside its folder of pictures.";
    if (now.isPastTheEnd) return "Every listed cell is judged. Look through the fields, or count again for more cells.";
    if (now.field.reason) return `This field is set aside, since ${now.field.reason}.`;
    return now.cell ? "" : "Click or tap a parasite to mark it.";
  }

  #shows({ field, cell }) {
    return [field.picture, cell?.picture].some((address) => address && !this.#batch.missing.has(address));
  }

  #go(now, isNew = true) {
    if (isNew && this.#now) this.#earlier.push(this.#now);
    const { field, cell } = (this.#now = now);
    const isInView = now.isMarked && this.#field.field === field;
    this.#field.show(field);
    this.#closeUp.show(field, cell, this.#batch.margin);
    this.#root.classList.toggle("without-cell", !cell);
    Object.assign(this.#find(".map"), { hidden: !cell?.picture }).firstElementChild.src = cell?.picture || "data:,";
    if (!cell) this.#field.lookAtAll();
    else if (!isInView) this.#field.look(cell.x, cell.y, Desk.CELLS_IN_THE_FIELD * field.cell_width);
    this.#enlarge(0);
    this.refresh();
  }

  #goOn() {
    const { cell, choice } = this.#queue.next();
    if (cell) this.#go({ field: cell.field, cell, choice: { ...choice, model: this.#batch.model } });
    else this.#turnField(1, { isPastTheEnd: true });
  }

  #turnField(step, remark = {}) {
    const fields = this.#batch.fields.filter(({ picture }) => picture);
    const field = fields.at((fields.indexOf(this.#now?.field) + step) % fields.length) ?? this.#batch.fields[0];
    this.#go({ field, ...remark });
  }

  #enlarge(step) {
    const { cell } = this.#now;
    this.#enlargement = (this.#enlargement + step) % Desk.ENLARGEMENTS.length;
    if (cell) this.#closeUp.look(cell.x, cell.y, Desk.ENLARGEMENTS[this.#enlargement] * cell.width);
  }

  // A verdict without a name is taken to be this reader's own.
  #mine(cell) {
    return this.#queue.verdictsOn(cell).filter((verdict) => !verdict.reader || this.#queue.isMine(verdict));
  }

  #give(label) {
    const [now, { reader }] = [this.#now, this.#queue];
    const { field, cell, choice = {} } = now;
    const mine = this.#mine(cell);
    const { chosen = "", chance = "", model = "" } = mine.find(({ chosen }) => chosen) ?? choice;
    const verdict = { photograph: field.photograph, x: cell.x, y: cell.y, reader, label, chosen, chance, model };
    const others = mine.filter((one) => Verdicts.keyOf(one) !== Verdicts.keyOf(verdict));
    const changes = [...others.map((one) => ({ ...one, label: Verdicts.WITHDRAWN })), verdict];
    this.#undo.push({ now, before: changes.map((change) => this.#verdicts.set(change)) });
  }

  // A stage and a species add up, and any other verdict replaces what was there.
  #judge({ label, part }) {
    if (!this.#now.cell || !this.#shows(this.#now)) return;
    const words = this.#mine(this.#now.cell).flatMap((verdict) => verdict.label.split(" "));
    const named = (kind) => (kind === part ? label : words.find((word) => this.#batch.subtypes[kind].includes(word)));
    this.#give(part ? [named("species"), named("stage")].filter(Boolean).join(" ") : label);
    // After a mark, the reader goes on looking through that field.
    if (this.#now.isMarked) this.refresh();
    else this.#goOn();
  }

  // A click on a judged cell only selects it, so that no stray one changes a verdict.
  #markAt(place) {
    const { field } = this.#now;
    if (!this.#shows({ field })) return;
    if (this.#verdicts.fields.get(field.photograph) !== field) return;
    const isNear = ({ x, y }) => Math.hypot(x - place.x, y - place.y) <= field.cell_width / 2;
    const { x, y } = this.#queue.verdictsIn(field).find(isNear) ?? place;
    const [across, down] = [x, y].map((value) => Math.round(10 * value) / 10);
    const cell = Queue.cellAt(field, { x, y }) ?? { field, x: across, y: down, width: field.cell_width };
    this.#go({ field, cell, isMarked: true });
    if (!this.#queue.verdictsOn(cell).length) this.#judge({ label: "infected" });
  }

  #actions = {
    close: () => this.#root.close(),
    enlarge: () => this.#enlarge(1),
    in: () => this.#field.zoom(1.5),
    out: () => this.#field.zoom(1 / 1.5),
    all: () => this.#field.lookAtAll(),
    marks: () => this.#find("[name=marks]").click(),
    previousField: () => this.#turnField(-1),
    nextField: () => this.#turnField(1),
    everyone: () => this.open(),
    back: () => this.#earlier.length && this.#go(this.#earlier.pop(), false),
    next: () => {
      if (this.#now.choice) this.#queue.skipped.add(this.#now.cell);
      this.#goOn();
    },
    withdraw: () => {
      if (this.#now.cell && this.#mine(this.#now.cell).length) this.#give(Verdicts.WITHDRAWN);
      this.refresh();
    },
    undo: () => {
      const last = this.#undo.pop();
      last?.before.forEach((verdict) => this.#verdicts.set(verdict));
      if (last) this.#go(last.now);
    },
  };

  #press(button) {
    if (button.dataset.label) this.#judge(button.dataset);
    else this.#actions[button.dataset.do]?.();
  }

  #onKey(event) {
    if (event.target.matches("[name=reader]")) return event.key === "Enter" && this.#root.focus();
    if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z") {
      event.preventDefault();
      return event.repeat || this.#actions.undo();
    }
    const move = { ArrowLeft: [-0.25, 0], ArrowRight: [0.25, 0], ArrowUp: [0, -0.25], ArrowDown: [0, 0.25] }[event.key];
    const isKey = ({ dataset }) => dataset.keys.split(" ").includes(event.key.toLowerCase());
    const button = [...this.#root.querySelectorAll("[data-keys]")].find(isKey);
    if (event.ctrlKey || event.metaKey || event.altKey || !(button || (move && event.shiftKey))) return;
    event.preventDefault();
    if (move && event.shiftKey) this.#field.move(...move);
    else if (!event.repeat) this.#press(button);
  }

  #rename(reader) {
    const nameless = this.#verdicts.unsaved.filter((one) => !one.reader && one.label !== Verdicts.WITHDRAWN);
    for (const verdict of reader ? nameless : []) {
      this.#verdicts.set({ ...verdict, label: Verdicts.WITHDRAWN });
      this.#verdicts.set({ ...verdict, reader });
    }
    [this.#queue.reader, this.#undo] = [reader, []];
  }

  #listen() {
    const root = this.#root;
    this.#field.listen((place) => this.#markAt(place));
    this.#find(".close-up").addEventListener("click", () => this.#enlarge(1));
    // The document hears keys even when a button that had the focus is disabled.
    document.addEventListener("keydown", (event) => root.open && this.#onKey(event));
    root.addEventListener("click", ({ target, detail }) => {
      const button = target.closest("button");
      // The second half of a double click would judge the next cell.
      if (button && !(button.dataset.label && detail > 1)) this.#press(button);
      // Or else Enter would press it again.
      if (button && detail && root.open) root.focus();
    });
    root.addEventListener("change", ({ target }) => {
      if (target.name === "marks") return root.classList.toggle("without-marks", !target.checked);
      if (target.name === "reader") this.#rename(target.value.trim());
      else this.#queue.isBlind = target.checked;
      this.#remember({ reader: this.#queue.reader, isBlind: this.#queue.isBlind });
      if (this.#now.choice) this.#goOn();
      else this.refresh();
    });
    const onMissing = ({ target }) => {
      this.#batch.missing.add(target.getAttribute("href"));
      this.refresh();
    };
    root.addEventListener("error", (event) => event.target.matches("image") && onMissing(event), true);
  }

  #remember(settings) {
    try {
      if (settings) localStorage.setItem(Desk.SETTINGS, JSON.stringify(settings));
      return JSON.parse(localStorage.getItem(Desk.SETTINGS));
    } catch {
      return null;
    }
  }

  #say(name, text) {
    return Object.assign(this.#find(`[data-says=${name}]`), { textContent: text });
  }

  #find(selector) {
    return this.#root.querySelector(selector);
  }
}
