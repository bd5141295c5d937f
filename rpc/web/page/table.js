// A table that is updated in place, so that focus and selection outlast a refresh.

import { el, fill } from './dom.js';

// Each column is [heading, class, cell of an item].
export function table(name, columns, identify, whenEmpty) {
  const body = el('tbody');
  const empty = el('p', { class: 'quiet' });
  const element = el('div', { class: 'scroll' },
    el('table', { 'aria-label': name },
      el('thead', {}, el('tr', {}, columns.map(([heading, kind]) => el('th', { scope: 'col', class: kind === 'number' && kind }, heading)))), body),
    empty);
  let rows = new Map();

  function show(items, emptyText = whenEmpty) {
    const before = rows;
    rows = new Map(items.map((item) => [identify(item),
      before.get(identify(item)) ?? el('tr', {}, columns.map(([heading, kind]) => el('td', { class: kind, 'data-heading': heading })))]));
    for (const [id, row] of before) {
      if (rows.has(id)) continue;
      if (row.contains(document.activeElement)) {
        element.tabIndex = -1;
        element.focus({ preventScroll: true });
      }
      row.remove();
    }
    items.forEach((item, at) => {
      const row = rows.get(identify(item));
      columns.forEach(([, , cell], i) => fill(row.cells[i], cell(item, row)));
      if (body.rows[at] !== row) body.insertBefore(row, body.rows[at] ?? null);
    });
    fill(empty, items.length === 0 && emptyText);
  }
  return { element, show };
}
