// Describes an action, in the words of lapse action show.

import { el } from './dom.js';
import { counted, enumWord, size, span, visible } from './format.js';

const states = {
  ACTION_STATE_RUNNING: [null, 'running'],
  ACTION_STATE_FAILING: ['warn', 'failing'],
  ACTION_STATE_PAUSED: ['warn', 'paused'],
  ACTION_STATE_STOPPED: ['bad', 'stopped: it has lost events'],
};

export function state(action) {
  const [tone, text] = states[action.state] ?? ['warn', action.state];
  return el('span', { class: tone, title: action.pauseReason }, text);
}

export function target({ definition: d }) {
  if (d.archive) return visible(`archive to ${d.archive}`);
  return visible(d.deleteObject ? `delete the object in ${d.field}, within ${d.deleteObject}` : `webhook to ${d.webhook}`);
}

// now is the cluster's time.
export function lag(a, now) {
  if (Number(a.lag) === 0) return 'none';
  return `${counted(a.lag, 'event')}, ${size(Number(a.lagBytes))}, ${span(Math.max(Date.parse(now) - Date.parse(a.behindSince ?? now), 0), 2)} behind`;
}

export const defaultCauses = 'expired, and the cascades that began with an expiry';

// The names and values of what an action does.
export const definition = (action) => [
  ['Does', target(action)],
  ['Takes', action.definition.causes.map((cause) => enumWord(cause, 'CAUSE_')).join(', ') || defaultCauses],
  ['Bodies', action.keepsBodies ? 'the feed keeps those of these events, until the action has finished them' : 'none are kept or sent'],
];
