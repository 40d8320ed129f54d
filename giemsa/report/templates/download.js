function downloadCorrections(columns, rows) {
  // A leading apostrophe keeps a spreadsheet from running a name as a formula.
  const quote = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const lines = rows.map((row) => columns.map((name) => (typeof row[name] === "string" ? quote(row[name]) : row[name])).join());
  const file = new Blob(["\ufeff", [columns.join(), ...lines, ""].join("\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "corrections.csv" }).click();
}
