// Goes through a scan a page at a time, and keeps the present page up to date.

import { call, poll } from './api.js';
import { el } from './dom.js';

const pageSize = 15;
// A filter without an index may read everything, so a search stops after this long, and Next goes on.
const searchMillis = 2000;

async function readPage(scan, after, signal) {
  const page = { records: [], cursor: after };
  const began = performance.now();
  do {
    const answer = await call('Scan', { ...scan, after: page.cursor, limit: pageSize - page.records.length, anyOrder: true }, signal);
    page.records.push(...answer.records);
    page.cursor = answer.cursor;
  } while (page.cursor && page.records.length < pageSize && performance.now() - began < searchMillis);
  return page;
}

// Calls show with the records of each page that it reads, and with the text to show if there are none. The result's
// search starts again with another scan.
export function pager(firstScan, signal, alert, show) {
  let scan = firstScan;
  let starts = [''];
  let cursor = '';
  const previous = el('button', { 'aria-disabled': 'true', click: () => starts.length > 1 && go(starts.slice(0, -1)) }, 'Previous');
  const next = el('button', { 'aria-disabled': 'true', click: () => cursor && go([...starts, cursor]) }, 'Next');

  function draw(page, emptyText) {
    cursor = page.cursor;
    previous.setAttribute('aria-disabled', starts.length === 1);
    next.setAttribute('aria-disabled', !cursor);
    show(page.records, emptyText);
  }

  function go(to) {
    starts = to;
    draw({ records: [], cursor: '' }, 'Searching…');
    refresh();
  }

  function search(other) {
    scan = other;
    go(['']);
  }

  const refresh = poll(signal, alert, 1000, async (round) => {
    const page = await readPage(scan, starts.at(-1), round).catch((error) => {
      if (error.status === 400) draw({ records: [], cursor: '' }, '');
      throw error;
    });
    draw(page, page.cursor ? 'None so far. Next searches on.' : `No ${starts.length > 1 ? 'more ' : ''}records.`);
  });
  return { buttons: el('div', { class: 'row' }, previous, next), refresh, search };
}
