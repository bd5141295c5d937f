// Lets a person take text out of the page, by the clipboard or as a file.

import { el, fill } from './dom.js';

// A button that copies an element's text, and says in status whether that has worked.
export function copyButton(label, source, status) {
  async function copy() {
    try {
      await navigator.clipboard.writeText(source.textContent);
      fill(status, 'Copied.');
    } catch {
      // A browser gives the clipboard only to a page on localhost or HTTPS.
      getSelection().selectAllChildren(source);
      fill(status, 'The browser does not let this page copy. The text is selected, so copy it yourself.');
    }
  }
  return el('button', { type: 'button', click: copy }, label);
}

// Has the browser save some texts as the lines of a file.
export function saveLines(fileName, lines) {
  const href = URL.createObjectURL(new Blob(lines.map((line) => `${line}\n`), { type: 'application/json' }));
  el('a', { href, download: fileName }).click();
  // Some browsers read the URL only after the click has returned.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
