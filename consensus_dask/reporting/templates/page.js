const alphabet = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const rising = heading.ariaSort !== "ascending";
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = rising ? "ascending" : "descending";
  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    const order = "value" in a.dataset ? a.dataset.value - b.dataset.value : alphabet.compare(a.textContent, b.textContent);
    return (a.dataset.value === "") - (b.dataset.value === "") || (rising ? order : -order); // blanks stay last
  });
  body.append(...rows);
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));

for (const card of document.querySelectorAll("article")) {
  const layers = [...card.querySelectorAll(".layers i")];
  card.querySelectorAll(".names button").forEach((name, place) => {
    const showAlone = (alone) => () => layers.forEach((layer, other) => (layer.hidden = alone && other !== place));
    for (const event of ["pointerenter", "focus", "click"]) name.addEventListener(event, showAlone(true));
    for (const event of ["pointerleave", "blur"]) name.addEventListener(event, showAlone(false));
  });
}
