// Chooses the page by the address. Each page gets a signal that ends when it is left.

import { actionPage } from './action.js';
import { answers, token } from './api.js';
import { auditPage } from './audit.js';
import { clusterPage } from './cluster.js';
import { collectionPage } from './collection.js';
import { el, fill } from './dom.js';
import { erasePage } from './erase.js';
import { collectionLink, visible } from './format.js';
import { holdsPage } from './holds.js';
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

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

// The pages below a collection's, by the end of their address.
const subpages = { rule: ['Rule', rulePage], holds: ['Holds', holdsPage], erase: ['Erase', erasePage], audit: ['Audit log', auditPage] };

function route() {
  const [, collection, subpage, action] = location.hash.match(/^#\/collections\/([^/]+)(?:\/(rule|holds|erase|audit)|\/actions\/([^/]+))?$/) ?? [];
  if (location.hash === '#/audit') return open('Audit log', [el('span', {}, 'Audit log')], (signal) => auditPage('', signal));
  if (!collection) return open('Cluster', [], clusterPage);
  const name = decoded(collection);
  if (!subpage && !action) return open(visible(name), [el('span', {}, visible(name))], (signal) => collectionPage(name, signal));
  const [title, page] = subpages[subpage] ?? [`Action ${visible(decoded(action))}`, (_, signal) => actionPage(name, decoded(action), signal)];
  const trail = [el('a', { href: collectionLink(name) }, visible(name)), el('span', {}, title)];
  return open(`${title} · ${visible(name)}`, trail, (signal) => page(name, signal));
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
