const search = document.getElementById("search");
const rows = Array.from(document.getElementById("sample").rows, (row) => ({
  row,
  text: Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase(),
}));

search.addEventListener("input", () => {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const { row, text } of rows) {
    row.hidden = !words.every((word) => text.includes(word));
  }
  document.getElementById("found").value = rows.filter(({ row }) => !row.hidden).length;
});
