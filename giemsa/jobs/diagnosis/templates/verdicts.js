// The verdicts: those that the run counted, and over them this browser's, which are stored under each photograph's digest.
class Verdicts {
  static PREFIX = "giemsa-verdicts-";
  static WITHDRAWN = "withdrawn";
  static keyOf = ({ x, y, reader }) => JSON.stringify([x, y, reader.toLowerCase()]);
  isKept = true;
  #counted = new Map();
  #own = new Map();

  constructor(counted, fields) {
    // Of a photograph's copies, the one that counts comes last.
    const usedLast = fields.toSorted((one, other) => !one.reason - !other.reason);
    this.fields = new Map(usedLast.map((field) => [field.photograph, field]));
    for (const verdict of counted) {
      if (!this.#counted.has(verdict.photograph)) this.#counted.set(verdict.photograph, {});
      this.#counted.get(verdict.photograph)[Verdicts.keyOf(verdict)] = verdict;
    }
    this.reload();
  }

  reload() {
    this.#useStorage(() => {
      const keys = Object.keys(localStorage).filter((key) => key.startsWith(Verdicts.PREFIX));
      this.#own.clear();
      for (const key of keys) this.#load(key.slice(Verdicts.PREFIX.length));
    });
  }

  on(photograph) {
    return this.#all(photograph).filter(({ label }) => label !== Verdicts.WITHDRAWN);
  }

  get photographs() {
    return new Set([...this.#counted.keys(), ...this.#own.keys()]);
  }

  get unsaved() {
    return [...this.#own.values()].flatMap(Object.values).filter(({ isSaved }) => !isSaved);
  }

  get uncounted() {
    return [...this.#own.values()].flatMap(Object.values).filter(({ label, countedAs }) => label !== countedAs);
  }

  // Returns what was there, for undo.
  set(verdict) {
    const [{ photograph }, key] = [verdict, Verdicts.keyOf(verdict)];
    let before;
    this.#change(photograph, (own) => {
      const counted = this.#counted.get(photograph)?.[key];
      before = own[key] ?? counted ?? { ...verdict, label: Verdicts.WITHDRAWN };
      // Once a verdict is in a file, the run may count it, so taking it back must be saved too.
      const wasSaved = own[key]?.isSaved || own[key]?.wasSaved;
      const countedAs = counted?.label ?? Verdicts.WITHDRAWN;
      if (verdict.label === countedAs && !wasSaved) delete own[key];
      else own[key] = { ...verdict, time: new Date().toISOString(), countedAs, wasSaved, isSaved: false };
    });
    return before;
  }

  save() {
    this.reload();
    const rows = [...this.photographs].flatMap((photograph) =>
      this.#all(photograph).map((verdict) => ({ ...verdict, id: this.fields.get(photograph).id })),
    );
    if (rows.length === 0) return;
    downloadCorrections(["id", "x", "y", "label", "reader", "photograph", "chosen", "chance", "model", "time"], rows);
    for (const photograph of [...this.#own.keys()]) {
      this.#change(photograph, (own) => Object.values(own).forEach((verdict) => (verdict.isSaved = true)));
    }
  }

  #all(photograph) {
    return Object.values({ ...this.#counted.get(photograph), ...this.#own.get(photograph) });
  }

  // A saved verdict is the run's own as soon as the run has it, or has one that came later.
  #load(photograph) {
    if (!this.fields.has(photograph)) return;
    const stored = JSON.parse(localStorage.getItem(Verdicts.PREFIX + photograph)) ?? {};
    const isPending = ([key, { isSaved, countedAs }]) =>
      !isSaved || countedAs === (this.#counted.get(photograph)?.[key]?.label ?? Verdicts.WITHDRAWN);
    const pending = Object.entries(stored).filter(isPending);
    this.#own.set(photograph, Object.fromEntries(pending));
    if (pending.length < Object.keys(stored).length) this.#store(photograph);
  }

  // It reads first, so that two tabs do not undo each other's work.
  #change(photograph, change) {
    this.#useStorage(() => this.#load(photograph));
    if (!this.#own.has(photograph)) this.#own.set(photograph, {});
    change(this.#own.get(photograph));
    this.#useStorage(() => this.#store(photograph));
  }

  #store(photograph) {
    const [key, own] = [Verdicts.PREFIX + photograph, this.#own.get(photograph)];
    if (Object.keys(own).length) localStorage.setItem(key, JSON.stringify(own));
    else localStorage.removeItem(key);
  }

  #useStorage(action) {
    try {
      if (this.isKept) action();
    } catch {
      this.isKept = false;
    }
  }
}
