const byId = (id) => document.getElementById(id);
const table = byId("campaigns");
const rows = [...table.tBodies[0].rows];
const cellText = (row, column) => row.cells[column].textContent.trim();
const sectionOf = (row) => byId(row.querySelector("a")?.hash.slice(1));

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const verdict = byId("verdict").value;
  for (const row of rows) {
    const name = `${cellText(row, 0)} ${row.dataset.id}`.toLowerCase();
    row.hidden = !words.every((word) => name.includes(word)) || (verdict && cellText(row, 1) !== verdict);
    sectionOf(row)?.toggleAttribute("hidden", row.hidden);
  }
  byId("shown").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
}

// Numbers start with the largest. Empty cells stay last either way.
function sort(header) {
  const column = header.cellIndex;
  const numeric = header.classList.contains("n");
  const descending = header.ariaSort ? header.ariaSort === "ascending" : numeric;
  const collator = new Intl.Collator(undefined, { numeric: true });
  const value = (row) => (numeric ? Number(row.cells[column].dataset.v) : cellText(row, column));
  const compare = numeric ? (a, b) => a - b : collator.compare;
  const keyed = rows.map((row) => [value(row), row]);
  keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || (descending ? -1 : 1) * compare(a, b));
  table.tBodies[0].append(...keyed.map(([, row]) => row));
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = descending ? "descending" : "ascending";
}

let unpacked;
function packedSections() {
  const bytes = Uint8Array.from(atob(byId("sections").dataset.packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function openLinked() {
  const id = location.hash.slice(1);
  if (!id.startsWith("c-")) return;
  if (!byId(id)) {
    const sections = await (unpacked ??= packedSections());
    if (!Object.hasOwn(sections, id.slice(2))) return;
    if (!byId(id)) byId("sections").insertAdjacentHTML("beforeend", sections[id.slice(2)]);
  }
  byId(id).hidden = false;
  byId(id).scrollIntoView();
}

for (const verdict of new Set(rows.map((row) => cellText(row, 1)))) byId("verdict").add(new Option(verdict));
for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sort(header));
byId("controls").addEventListener("input", filter);
byId("controls").hidden = false;
addEventListener("hashchange", openLinked);
filter();
openLinked();
