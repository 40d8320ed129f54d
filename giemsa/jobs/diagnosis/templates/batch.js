// The list of patients, and what ties the review to it.
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function describeProgress(patient, progress) {
  const { judged = 0, parasites = 0 } = progress.get(patient) ?? {};
  if (parasites) return `${judged} judged, ${counted(parasites, "parasite")}`;
  return judged < patient.toSettle ? `${judged} of ${patient.toSettle} judged` : `${judged} judged, no parasite`;
}

// Its tables come by column, which keeps the page small.
function readBatch() {
  const batch = JSON.parse(document.querySelector("#batch").textContent);
  for (const name of ["patients", "fields", "cells", "verdicts"]) {
    const columns = Object.entries(batch[name]);
    batch[name] = columns[0][1].map((_, row) => Object.fromEntries(columns.map(([key, values]) => [key, values[row]])));
  }
  for (const patient of batch.patients) Object.assign(patient, { fields: [], cells: [], toSettle: 0 });
  for (const field of batch.fields) {
    Object.assign(field, { patient: batch.patients[field.patient], cells: [] }).patient.fields.push(field);
  }
  for (const cell of batch.cells) {
    cell.field = batch.fields[cell.field];
    for (const owner of [cell.field, cell.field.patient]) owner.cells.push(cell);
    cell.field.patient.toSettle += cell.settles || cell.review !== "";
  }
  return { ...batch, missing: new Set() };
}

function thumbnail(batch, field, cell, caption, onClick) {
  const viewer = new Viewer(Viewer.element("svg", {}));
  viewer.show(field, cell, batch.margin);
  if (cell) viewer.look(cell.x, cell.y, batch.margin * cell.width);
  else viewer.lookAtAll();
  const button = Object.assign(document.createElement("button"), { type: "button", onclick: onClick });
  button.append(viewer.svg, Object.assign(document.createElement("small"), { textContent: caption }));
  return button;
}

function start() {
  const MOST_SHOWN = 24;
  const batch = readBatch();
  const verdicts = new Verdicts(batch.verdicts, batch.fields);
  const rows = [...document.querySelectorAll(".patient")];
  const desk = new Desk(batch, verdicts, new Queue(batch.cells, verdicts, batch.survey_every), showProgress);

  function showProgress(progress) {
    const judged = [...progress.values()].reduce((sum, own) => sum + own.judged, 0);
    const [unsaved, uncounted] = [verdicts.unsaved.length, verdicts.uncounted.length];
    const state = unsaved ? `, ${unsaved} not saved` : uncounted ? `, ${uncounted} saved but not yet counted` : "";
    const warning = verdicts.isKept ? "" : " This browser keeps nothing, so save before you leave.";
    for (const tally of document.querySelectorAll("[data-tally]")) {
      tally.textContent = `${judged} judged${state}.${warning}`;
      tally.classList.toggle("flag", unsaved > 0);
    }
    batch.patients.forEach((patient, place) => {
      const [shown, text] = [rows[place].querySelector(".progress"), describeProgress(patient, progress)];
      if (shown.textContent !== text) shown.textContent = text;
    });
  }

  // Only for the patients who are opened, since a large batch has thousands of pictures.
  function showPictures(row, patient) {
    const strongest = patient.cells.toSorted((one, other) => other.probability - one.probability);
    const cells = strongest.filter((cell) => cell.picture || cell.review).slice(0, MOST_SHOWN);
    const ofCell = (cell) => cell.review || `${Math.round(100 * cell.probability)}% suspect`;
    const open = (field, cell) => () => desk.open({ patient, field, cell });
    row.querySelector(".cells").replaceChildren(...cells.map((cell) => thumbnail(batch, cell.field, cell, ofCell(cell), open(cell.field, cell))));
    row.querySelector(".fields").replaceChildren(...patient.fields.map((field) => thumbnail(batch, field, null, `${field.id}: ${field.words}`, open(field))));
  }

  rows.forEach((row, place) => {
    const patient = batch.patients[place];
    row.addEventListener("toggle", () => row.open && showPictures(row, patient));
    row.querySelector("[data-review-patient]").addEventListener("click", () => desk.open({ patient }));
  });
  document.addEventListener("click", ({ target, detail }) => {
    if (target.matches("[data-review]")) desk.open();
    if (target.matches("[data-save]") && detail < 2) (verdicts.save(), desk.refresh());
    if (target.closest(".attention a")) document.querySelector(target.closest("a").hash).open = true;
  });
  const [result, name] = ["#result-filter", "#patient-filter"].map((id) => document.querySelector(id));
  const filter = () => {
    for (const row of rows) {
      const isNamed = row.dataset.patient.toLowerCase().includes(name.value.trim().toLowerCase());
      row.hidden = !isNamed || (result.value !== "" && row.dataset.result !== result.value);
    }
  };
  for (const control of [result, name]) control.addEventListener("input", filter);
  addEventListener("storage", () => (verdicts.reload(), desk.refresh()));
  addEventListener("beforeunload", (event) => verdicts.isKept || !verdicts.unsaved.length || event.preventDefault());
  desk.refresh();
}

start();
