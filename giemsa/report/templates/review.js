{
  const review = document.querySelector("[data-review]");
  const cards = [...review.querySelectorAll(".review-card")];
  const storageKey = `giemsa-review-${review.dataset.review}`;
  const keyOf = ({ id }) => JSON.stringify([id, "", ""]);
  const tally = review.querySelector("[data-tally]");
  // The verdicts by cell, starting from those that the run was given. "" takes one back.
  const earlier = JSON.parse(review.querySelector("[data-earlier]").dataset.earlier);
  let verdicts = Object.fromEntries(Object.entries(earlier).map(([id, label]) => [keyOf({ id }), label]));
  // Each judged card, with the label that it had before.
  const done = [];
  let isKept = true;
  let isSaved = true;

  const labelOf = (card) => verdicts[keyOf(card.dataset)] ?? "";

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
    done.push([card, labelOf(card)]);
    setLabel(card, label);
  }

  function setLabel(card, label) {
    // Read first, so that two tabs do not undo each other's work.
    useStorage(() => localStorage.setItem(storageKey, JSON.stringify({ ...verdicts, [keyOf(card.dataset)]: label })));
    verdicts[keyOf(card.dataset)] = label;
    isSaved = false;
    showCard(card);
    showTally();
  }

  function move(card, step) {
    cards[cards.indexOf(card) + step]?.focus();
  }

  function save() {
    const rows = Object.entries(verdicts).flatMap(([key, label]) => (label ? [{ id: JSON.parse(key)[0], label }] : []));
    if (rows.length === 0) return void (tally.textContent = "There is nothing to save yet.");
    downloadCorrections(["id", "x", "y", "label"], rows);
    isSaved = true;
  }

  function undo() {
    const [card, label] = done.pop() ?? [];
    if (card) setLabel(card, label);
    card?.focus();
  }

  function refresh() {
    useStorage(() => {});
    cards.forEach(showCard);
    showTally();
  }

  review.addEventListener("click", ({ target, detail }) => {
    if (detail > 1) return;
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
    if (!(chosen || step || event.key === "Backspace")) return;
    event.preventDefault();
    if (step) return move(card, step);
    if (event.repeat) return;
    if (!chosen) return undo();
    judge(card, chosen.value);
    move(card, 1);
  });
  addEventListener("storage", refresh);
  addEventListener("beforeunload", (event) => isKept || isSaved || event.preventDefault());
  refresh();
}
