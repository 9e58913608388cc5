// The runs that are ticked for a comparison. They last across pages and searches, in this tab.
const KEY = "k8strain-ticked";
const ticked = new Set(JSON.parse(sessionStorage.getItem(KEY) ?? "[]"));
const [form, compare, untick] = ["runs", "compare", "untick"].map((id) => document.getElementById(id));

export function showTicks() {
  if (!form) return;
  sessionStorage.setItem(KEY, JSON.stringify([...ticked]));
  for (const box of form.querySelectorAll("[type=checkbox]")) box.checked = ticked.has(box.value);
  compare.textContent = ticked.size ? `Compare ${ticked.size}` : "Compare";
  compare.disabled = ticked.size < 2;
  untick.hidden = !ticked.size;
}

form?.addEventListener("change", ({ target }) => {
  ticked[target.checked ? "add" : "delete"](target.value);
  showTicks();
});

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  location.assign(`./compare?${new URLSearchParams([...ticked].map((name) => ["name", name]))}`);
});

untick?.addEventListener("click", () => {
  ticked.clear();
  showTicks();
});
