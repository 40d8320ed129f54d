// Which cell comes next, and what the verdicts say of each cell and patient.
class Queue {
  static NO_PARASITE = ["uninfected", "artefact", "unsure", Verdicts.WITHDRAWN];
  reader = "";
  // A blind reader sees only their own verdicts, and so is also shown the cells that others have judged.
  isBlind = false;
  patient = null;
  skipped = new Set();
  #verdicts;
  #cells;
  #surveyEvery;
  #byRank;

  constructor(cells, verdicts, surveyEvery) {
    [this.#cells, this.#verdicts, this.#surveyEvery] = [cells, verdicts, surveyEvery];
    this.#byRank = cells.toSorted((one, other) => one.rank - other.rank);
  }

  static isParasite = ({ label, kind, countedAs }) =>
    countedAs === undefined ? kind === "infected" : !Queue.NO_PARASITE.includes(label);

  // Of the listed cells, the one that a place lies deepest in.
  static cellAt(field, { x, y }) {
    const depth = (cell) => (2 * Math.hypot(cell.x - x, cell.y - y)) / cell.width;
    return field.cells.filter((cell) => depth(cell) <= 1).sort((one, other) => depth(one) - depth(other))[0];
  }

  isMine({ reader }) {
    return reader.toLowerCase() === this.reader.toLowerCase();
  }

  verdictsIn(field) {
    const all = this.#verdicts.fields.get(field.photograph) === field ? this.#verdicts.on(field.photograph) : [];
    return this.isBlind ? all.filter((verdict) => this.isMine(verdict)) : all;
  }

  verdictsOn(cell) {
    const isOn = (verdict) => (verdict.x === cell.x && verdict.y === cell.y) || Queue.cellAt(cell.field, verdict) === cell;
    return this.verdictsIn(cell.field).filter(isOn);
  }

  // For each patient who has verdicts, how many, and how many of them are parasites.
  progress() {
    const progress = new Map();
    for (const photograph of this.#verdicts.photographs) {
      const field = this.#verdicts.fields.get(photograph);
      const [verdicts, own] = [this.verdictsIn(field), progress.get(field.patient) ?? { judged: 0, parasites: 0 }];
      const places = (some) => new Set(some.map(({ x, y }) => `${x},${y}`)).size;
      progress.set(field.patient, {
        judged: own.judged + places(verdicts),
        parasites: own.parasites + places(verdicts.filter(Queue.isParasite)),
      });
    }
    return progress;
  }

  next() {
    const progress = this.progress();
    const isOpen = (cell) =>
      (!this.patient || cell.field.patient === this.patient) && !this.skipped.has(cell) && !this.verdictsOn(cell).length;
    const judged = [...progress.values()].reduce((sum, own) => sum + own.judged, 0);
    const isSurveysTurn = !this.patient && judged % this.#surveyEvery === this.#surveyEvery - 1;
    const surveyed = isSurveysTurn && this.#cells.find((cell) => cell.chosen === "survey" && isOpen(cell));
    if (surveyed) return { cell: surveyed, choice: { chosen: "survey", chance: surveyed.chance } };
    const cell =
      (this.isBlind && this.#cells.find((cell) => cell.review && isOpen(cell))) ||
      this.#cells.find((cell) => cell.settles && !progress.get(cell.field.patient)?.parasites && isOpen(cell)) ||
      this.#byRank.find((cell) => !cell.review && isOpen(cell));
    if (cell) return { cell, choice: { chosen: cell.review ? "" : "suspect" } };
    if (!(this.patient || this.skipped.size)) return {};
    if (this.skipped.size) this.skipped.clear();
    else this.patient = null;
    return this.next();
  }
}
