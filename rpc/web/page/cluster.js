// The first page: whether expiry is working, the members, and the collections.

import { actions } from './actions.js';
import { call, poll } from './api.js';
import { alertLine, el, figures, fill } from './dom.js';
import { collectionLink, count, millisOf, size, span, visible } from './format.js';
import { table } from './table.js';

const tones = { KEEPING_UP: 'good', INVALID_VALUES: 'warn', RATE_LIMITED: 'warn', PAUSED: 'warn' };

const diskParts = ['Records', 'Indexes', 'Feed', 'Replies', 'Log', 'Unflushed', 'Reclaimable', 'Ballast'];

const toned = (tone, text) => el('span', { class: tone }, text);

function role(member) {
  if (member.leads) return el('strong', {}, 'leader');
  if (member.voter) return 'follower';
  return member.replica ? 'replica' : 'joining';
}

function health(member) {
  if (member.healthy) return toned('good', 'healthy');
  return member.reachable ? toned('warn', 'not ready') : toned('bad', 'unreachable');
}

const version = (member) => [visible(member.version), member.keepFormat && toned('quiet', ' (keeps the format)')];

function status(signal) {
  const alert = alertLine();
  const verdict = el('p', { class: 'verdict' });
  const warnings = el('ul', { class: 'warn' });
  const totals = el('dl', { class: 'figures' });
  const members = table('Members', [
    ['Name', null, (m) => visible(m.name)],
    ['Role', null, role],
    ['Health', null, health],
    ['Version', null, version],
    ['Peer address', null, (m) => m.peerAddress],
    ['Applied entry', 'number', (m) => (m.reachable ? count(m.appliedIndex) : '')],
    ['Entries behind', 'number', (m) => (m.reachable ? count(m.lag) : '')],
    ['Clock offset', 'number', (m) => (m.reachable ? span(millisOf(m.clockOffset)) : '')],
    ['Erased up to', 'number', (m) => (m.erasedThrough ? `${m.unerased} ago` : '')],
  ], (m) => m.name, 'This member has not joined a cluster yet.');
  const disks = table('Disks', [
    ['Member', null, (m) => visible(m.name)],
    ...diskParts.map((part) => [part, 'number', (m) => size(Number(m.disk[`${part.toLowerCase()}Bytes`]))]),
    ['Free', 'number', (m) => toned(m.disk.short && 'bad', size(Number(m.disk.freeBytes)))],
    ['Reserve', 'number', (m) => size(Number(m.disk.reserveBytes))],
    ['Encrypted', null, (m) => (m.disk.encrypted ? 'yes' : 'no')],
  ], (m) => m.name, 'No member has described its disk.');
  const erased = el('p', {});
  const retained = table('What keeps data', [
    ['Kept by', null, (r) => visible(`${r.kind} ${r.name}`)],
    ['For', 'number', (r) => r.age],
    ['Why', null, (r) => visible(r.description)],
  ], (r) => r.id, 'Nothing keeps removed data.');
  const sections = [el('section', {}, verdict, warnings, totals), el('section', {}, el('h2', {}, 'Members'), members.element),
    el('section', {}, el('h2', {}, 'Erasure'), erased, retained.element),
    el('section', {}, el('h2', {}, 'Disks'), disks.element)];
  const forbidden = el('p', { class: 'quiet' });

  poll(signal, alert, 1000, async (round) => {
    let s;
    try {
      s = await call('Status', {}, round);
    } catch (error) {
      if (error.status !== 403) throw error;
      fill(forbidden, 'This token is for some collections only, so it does not show the members.');
    } finally {
      // An old verdict would pass for the present one.
      for (const section of sections) section.hidden = !s;
    }
    if (!s) return;
    fill(verdict, toned(tones[s.expiryState.replace('EXPIRY_STATE_', '')] ?? 'bad', `Expiry: ${visible(s.expirySummary)}`));
    fill(warnings, s.warnings.map((warning) => el('li', {}, visible(warning))));
    fill(totals, figures([['Leader', s.header.leader || 'none'], [s.estimated ? 'Records, estimated' : 'Records', count(s.records)], ['Due, not yet removed', count(s.backlog)],
      ['Oldest of those', Number(s.backlog) ? span(millisOf(s.backlogAge), 2) : '–'], ['Revision', count(s.revision)], ['Term', count(s.term)],
      ['Format', count(s.format)], ...(s.testClock ? [['Test clock', s.header.now]] : [])]));
    const age = (time) => (time ? span(Math.max(Date.parse(s.header.now) - Date.parse(time), 0), 2) : '–');
    const through = s.erasure.erasedThrough;
    fill(erased, through ? `Erased through ${through}, which is ${age(through)} ago.` : 'It is not yet known how far every member has erased.',
      ` The bound is ${span(millisOf(s.erasure.within))}.`);
    retained.show(s.erasure.retainedBy.map((r, id) => ({ ...r, id, age: age(r.since) })));
    members.show(s.members.map((m) => ({ ...m, leads: m.name === s.header.leader, unerased: age(m.erasedThrough) })));
    disks.show(s.members.filter((m) => m.disk));
  });
  return [alert, forbidden, ...sections];
}

function expiry(c) {
  const rules = (c.policy?.rules ?? []).map((rule) => `rule ${visible(rule.name)}`);
  if (c.defaultTtl) rules.push(`default TTL ${span(millisOf(c.defaultTtl))}`);
  return [rules.join(', ') || toned('quiet', 'by each record'), c.paused && toned('warn', ' (paused)')];
}

function collections(signal) {
  const most = 200;
  const alert = alertLine();
  const more = el('p', { class: 'quiet' });
  const search = el('input', { type: 'search', placeholder: 'Find by name', 'aria-label': 'Find a collection by name', input: show });
  const list = table('Collections', [
    ['Name', null, (c) => el('a', { href: collectionLink(c.name) }, visible(c.name))],
    ['Expiry', null, expiry],
    ['Records', 'number', (c) => count(c.records)],
    ['Due', 'number', (c) => count(c.backlog)],
    ['Invalid', 'number', (c) => toned(Number(c.invalid) > 0 && 'warn', count(c.invalid))],
    ['Size', 'number', (c) => size(Number(c.bytes))],
  ], (c) => c.name);
  let all = [];

  function show() {
    const found = all.filter((c) => c.name.includes(search.value));
    list.show(found.slice(0, most), all.length ? 'No name has that.' : 'There are none yet. Try: lapse put codes ada 481516 --ttl 1m');
    fill(more, found.length > most && `And ${count(found.length - most)} more.`);
  }
  poll(signal, alert, 2000, async (round) => {
    all = (await call('ListCollections', {}, round)).collections;
    show();
  });
  return el('section', {}, el('div', { class: 'row' }, el('h2', {}, 'Collections'), search), alert, list.element, more);
}

export const clusterPage = (signal) => [
  el('h1', {}, 'Cluster'), ...status(signal), collections(signal), actions('', signal), el('p', {}, el('a', { href: '#/audit' }, 'Audit log')),
];
