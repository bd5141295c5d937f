// Chooses the page by the address. Each page gets a signal that ends when it is left.

import { answers, token } from './api.js';
import { auditPage } from './audit.js';
import { clusterPage } from './cluster.js';
import { collectionPage } from './collection.js';
import { el, fill } from './dom.js';
import { collectionLink, visible } from './format.js';
import { rulePage } from './rule.js';
import { signInPage } from './signin.js';

const main = document.querySelector('main');
const signOut = document.getElementById('sign-out');
let visit;

function open(title, trail, page) {
  visit?.abort();
  visit = new AbortController();
  document.title = `${title} · Lapse`;
  fill(document.getElementById('trail'), trail);
  signOut.hidden = !token.get();
  main.replaceChildren(...page(visit.signal));
  (main.querySelector('[autofocus]') ?? Object.assign(main.querySelector('h1'), { tabIndex: -1 })).focus();
}

function route() {
  const [, encoded, subpage] = location.hash.match(/^#\/collections\/([^/]+)(\/rule|\/audit)?$/) ?? [];
  let name;
  try {
    name = encoded && decodeURIComponent(encoded);
  } catch {
    name = encoded;
  }
  if (location.hash === '#/audit') return open('Audit log', [el('span', {}, 'Audit log')], (signal) => auditPage('', signal));
  if (!name) return open('Cluster', [], clusterPage);
  if (!subpage) return open(visible(name), [el('span', {}, visible(name))], (signal) => collectionPage(name, signal));
  const trail = (title) => [el('a', { href: collectionLink(name) }, visible(name)), el('span', {}, title)];
  if (subpage === '/audit') return open(`Audit log of ${visible(name)}`, trail('Audit log'), (signal) => auditPage(name, signal));
  return open(`A rule for ${visible(name)}`, trail('Rule'), (signal) => rulePage(name, signal));
}

function signIn(why) {
  token.set(null);
  fill(document.getElementById('member'));
  open('Sign in', [], () => signInPage(why, route));
}

answers.addEventListener('refused', ({ detail }) => signIn(token.get() && detail));
answers.addEventListener('header', ({ detail }) => fill(document.getElementById('member'), `served by ${detail.member}`));
signOut.addEventListener('click', () => signIn());
addEventListener('hashchange', route);
route();
