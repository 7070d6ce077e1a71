// The view is in the address, as in #BOARD?filter=bp&kind=channels&sort=-top1, so it can be reloaded and sent.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const [board, filter, kind, status] = ["board", "filter", "kind", "status"].map(id => document.getElementById(id));
let sort = "";  // a column's key, after a minus if the largest comes first
let statusTimer;

function address() {
  const query = new URLSearchParams(Object.entries({filter: filter.value, kind: kind.value, sort}).filter(([, v]) => v));
  return `#${board.value}${query.size ? `?${query}` : ""}`;
}

function readAddress() {
  const [key, rest] = location.hash.slice(1).split("?"), query = new URLSearchParams(rest);
  for (const [menu, value] of [[board, key], [kind, query.get("kind")]])
    menu.selectedIndex = Math.max(0, [...menu.options].findIndex(option => option.value === value));
  filter.value = query.get("filter") ?? "";
  sort = query.get("sort") ?? "";
  show();
}

function changeView() {
  show();
  history.replaceState(null, "", address());
}

function matches(row) {
  const wanted = filter.value.trim().toLowerCase(), {model, block, title, kind: own} = row.dataset;
  // A few letters are a block's name, and would be found in many unrelated titles.
  const words = `${model} ${block} ${wanted.length > 3 ? title : ""}`.toLowerCase();
  return words.includes(wanted) && (!kind.value || own === kind.value || block === "plain");
}

function sortRows(table) {
  const key = sort.replace(/^-/, ""), sign = key === sort ? 1 : -1;
  const header = all("thead th", table).find(each => each.dataset.column === key);
  for (const each of all("thead th", table)) each.ariaSort = each !== header ? null : sign > 0 ? "ascending" : "descending";
  const value = row => header ? row.cells[header.cellIndex].dataset.value : "";
  const order = (a, b) => !a || !b ? !a - !b : sign * (isNaN(a - b) ? a.localeCompare(b) : a - b);
  table.tBodies[0].append(...all("tbody tr", table).sort((a, b) => order(value(a), value(b)) || a.dataset.rank - b.dataset.rank));
}

function show() {
  for (const section of all("section")) section.hidden = section.dataset.board !== board.value;
  const section = document.querySelector("section:not([hidden])"), rows = all(".results tbody tr", section);
  for (const row of rows) row.hidden = !matches(row);
  const blocks = rows.filter(row => !row.hidden).map(row => row.dataset.block);
  for (const point of all("svg [data-block]", section)) point.classList.toggle("filtered", !blocks.includes(point.dataset.block));
  for (const entry of all(".blocks > div", section)) entry.hidden = !blocks.some(block => block.split(":")[0] === entry.dataset.name);
  section.querySelector(".empty").hidden = blocks.length > 0;
  sortRows(section.querySelector(".results"));
}

async function copy(line) {
  const copied = await navigator.clipboard?.writeText(line).then(() => true, () => false);  // a page in a frame may have none
  status.textContent = copied ? `Copied: ${line}` : line;
  status.classList.toggle("selectable", !copied);
  if (!copied) getSelection().selectAllChildren(status);
  clearTimeout(statusTimer);
  statusTimer = setTimeout(() => status.replaceChildren(), copied ? 5000 : 30000);
}

addEventListener("hashchange", readAddress);
board.onchange = () => { show(); location.hash = address(); };
filter.oninput = kind.onchange = changeView;
document.forms[0].onsubmit = event => event.preventDefault();
for (const button of all("thead button")) {
  const key = button.parentElement.dataset.column;
  button.onclick = () => { sort = sort === `-${key}` ? key : `-${key}`; changeView(); };
}
for (const button of all("[data-copy]")) button.onclick = () => copy(button.dataset.copy);
// Browsers leave a focused button where it is if any of it shows, even under the pinned column.
for (const button of all(".results tr > :not(:first-child) button"))
  button.onfocus = () => button.matches(":focus-visible") && button.parentElement.scrollIntoView({block: "nearest", inline: "nearest"});
readAddress();
