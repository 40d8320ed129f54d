{
  const review = document.querySelector("[data-review]");
  const cards = [...review.querySelectorAll(".review-card")];
  const storageKey = `giemsa-review-${review.dataset.review}`;
  const keyOf = ({ dataset }) => JSON.stringify([dataset.id, dataset.x, dataset.y]);
  const tally = review.querySelector("[data-tally]");
  // The verdicts by cell, starting from those that the run was given. "" takes one back.
  const earlier = JSON.parse(review.querySelector("[data-earlier]").dataset.earlier);
  let verdicts = Object.fromEntries(earlier.map((row) => [JSON.stringify(row.slice(0, 3)), row[3]]));
  let isKept = true;
  let isSaved = true;

  const labelOf = (card) => verdicts[keyOf(card)] ?? "";

  function showCard(card) {
    for (const button of card.querySelectorAll("button")) button.ariaPressed = button.value === labelOf(card);
  }

  function showTally() {
    const warning = isKept ? "" : " This browser keeps nothing, so save before you leave.";
    tally.textContent = `${cards.filter(labelOf).length} of ${cards.length} judged.${warning}`;
  }

  function useStorage(action) {
    try {
      verdicts = { ...verdicts, ...JSON.parse(localStorage.getItem(storageKey)) };
      action();
    } catch {
      isKept = false;
    }
  }

  function judge(card, label) {
    // Read first, so that two tabs do not undo each other's work.
    useStorage(() => localStorage.setItem(storageKey, JSON.stringify({ ...verdicts, [keyOf(card)]: label })));
    verdicts[keyOf(card)] = label;
    isSaved = false;
    showCard(card);
    showTally();
  }

  function move(card, step) {
    for (let index = cards.indexOf(card) + step; cards[index]; index += step) {
      if (cards[index].closest("[hidden]")) continue;
      cards[index].closest("details")?.setAttribute("open", "");
      return cards[index].focus();
    }
  }

  function save() {
    // A leading apostrophe keeps a spreadsheet from running a name as a formula.
    const quote = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
    const rows = Object.entries(verdicts).flatMap(([key, label]) => {
      const [id, x, y] = JSON.parse(key);
      return label ? [[quote(id), x, y, quote(label)].join()] : [];
    });
    if (rows.length === 0) return void (tally.textContent = "There is nothing to save yet.");
    const file = new Blob(["\ufeff", ["id,x,y,label", ...rows, ""].join("\n")], { type: "text/csv" });
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "corrections.csv" }).click();
    isSaved = true;
  }

  function refresh() {
    useStorage(() => {});
    cards.forEach(showCard);
    showTally();
  }

  review.addEventListener("click", ({ target }) => {
    const card = target.closest(".review-card");
    if (target.matches("[data-save]")) save();
    else if (card && target.matches("button")) judge(card, target.value === labelOf(card) ? "" : target.value);
    card?.focus({ preventScroll: true });
  });
  review.addEventListener("keydown", (event) => {
    const card = event.target.closest(".review-card");
    if (!card || event.ctrlKey || event.metaKey || event.altKey) return;
    const buttons = card.querySelectorAll("button");
    const letter = buttons.length === 2 ? ["y", "n"].indexOf(event.key.toLowerCase()) : -1;
    const chosen = buttons[letter >= 0 ? letter : Number(event.key) - 1];
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (chosen) judge(card, chosen.value);
    else if (event.key === "Backspace") judge(card, "");
    else if (!step) return;
    if (chosen || step) move(card, step ?? 1);
    event.preventDefault();
  });
  addEventListener("storage", refresh);
  addEventListener("beforeunload", (event) => isKept || isSaved || event.preventDefault());
  refresh();
}
