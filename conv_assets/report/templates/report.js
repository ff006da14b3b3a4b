const byId = (id) => document.getElementById(id);
const table = byId("campaigns");
const rows = [...table.tBodies[0].rows];
const cellText = (row, column) => row.cells[column].textContent.trim();
const controls = byId("controls");

let unpacked;
async function unpack(keys) {
  const missing = () => keys.filter((key) => !byId(`c-${key}`));
  if (!missing().length) return;
  unpacked ??= new Response(
    new Blob([Uint8Array.from(atob(byId("sections").dataset.packed), (letter) => letter.charCodeAt(0))])
      .stream()
      .pipeThrough(new DecompressionStream("gzip")),
  ).json();
  const sections = await unpacked;
  for (const key of missing().filter((key) => Object.hasOwn(sections, key))) {
    byId("sections").insertAdjacentHTML("beforeend", sections[key]);
  }
  applyFilter();
}

// Whatever tells of one campaign carries its key in data-of, and whatever tells of them all has data-all.
function applyFilter() {
  const { search, advertiser, status } = Object.fromEntries(new FormData(controls));
  const words = search.toLowerCase().split(/\s+/);
  const matches = (row) =>
    words.every((word) => `${cellText(row, 0)} ${row.dataset.id} ${row.dataset.advertiser}`.toLowerCase().includes(word)) &&
    (!advertiser || row.dataset.advertiser === advertiser) &&
    (!status || cellText(row, 1) === status);
  const shown = new Set(rows.filter(matches).map((row) => row.dataset.of));
  const filtered = Boolean(search.trim() || advertiser || status);
  for (const each of document.querySelectorAll("[data-of]")) each.hidden = filtered && !shown.has(each.dataset.of);
  for (const each of document.querySelectorAll("[data-all]")) each.hidden = filtered;
  byId("shown").textContent = `${shown.size} of ${rows.length} shown`;
  return [...shown];
}

// The filter lives in the history entry. Browsers would restore the fields alone, and tell no script of it.
function filter() {
  history.replaceState(Object.fromEntries(new FormData(controls)), "");
  const shown = applyFilter();
  if (shown.length <= {{ open_sections }}) unpack(shown);
}

// Numbers start with the largest, and statuses with the most spending. Empty cells stay last either way.
function sort(header) {
  const column = header.cellIndex;
  const numeric = column > 0;
  const descending = header.ariaSort ? header.ariaSort === "ascending" : header.classList.contains("n");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const value = (row) => (numeric ? Number(row.cells[column].dataset.v) : cellText(row, column));
  const compare = numeric ? (a, b) => a - b : collator.compare;
  const keyed = rows.map((row) => [value(row), row]);
  keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || (descending ? -1 : 1) * compare(a, b));
  table.tBodies[0].append(...keyed.map(([, row]) => row));
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = descending ? "descending" : "ascending";
}

async function arrive() {
  for (const [name, value] of Object.entries(history.state ?? {})) controls.elements[name].value = value;
  const id = location.hash.slice(1);
  filter();
  if (!id.startsWith("c-")) return;
  const isNew = !byId(id);
  await unpack([id.slice(2)]);
  // A browser moves to a section, and gives it the focus, only if it is on the page already.
  if (isNew && byId(id) && !byId(id).hidden) {
    byId(id).focus({ preventScroll: true });
    byId(id).scrollIntoView();
  }
}

const advertisers = [...new Set(rows.map((row) => row.dataset.advertiser))].filter(Boolean).sort();
for (const advertiser of advertisers) byId("advertiser").add(new Option(advertiser, advertiser));
byId("advertiser").hidden = advertisers.length < 2;
for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sort(header));
controls.addEventListener("input", filter);
controls.addEventListener("submit", (event) => event.preventDefault());
controls.hidden = false;
addEventListener("popstate", arrive);
addEventListener("pageshow", arrive);
