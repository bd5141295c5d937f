// The buttons that pause, resume, retry and remove an action.

import { lag, target } from './action-text.js';
import { call } from './api.js';
import { attempt, dialog, el, facts } from './dom.js';
import { count, visible } from './format.js';

// A refusal is shown in alert. changed is called after each change but a removal, and removed after that.
export function controls(action, { alert, changed, removed }) {
  const request = { collection: action.collection, name: action.name };
  const title = `the action ${visible(action.name)}`;
  const button = (text, click) => el('button', { 'aria-label': `${text} ${title}`, click }, text);
  const change = (text, method) => button(text, attempt(alert, async () => {
    await call(method, request);
    await changed();
  }));
  const acceptLoss = () => dialog(`Resume ${title}, and accept the loss?`, [
    el('p', {}, 'The feed has dropped events that it had not finished. It goes on from the oldest event that is kept.'),
  ], { confirm: 'Accept the loss', tone: 'danger', action: () => call('ResumeAction', { ...request, acceptLoss: true }), done: changed });
  // A button outlasts the refreshes of its action, so it reads the figures again.
  const remove = attempt(alert, async () => {
    const { header, action: current } = await call('GetAction', request);
    dialog(`Remove ${title} of ${visible(action.collection)}?`, [
      el('dl', { class: 'facts' }, facts([['Does', target(current)], ['Lag', lag(current, header.now)], ['Set aside', count(current.setAside)]])),
      el('p', {}, 'Its unfinished events are given up, including those that are set aside. This cannot be undone.'),
    ], { confirm: 'Remove', tone: 'danger', action: () => call('RemoveAction', request), done: removed });
  });

  // The two buttons that resume have different texts, because a refresh keeps a button that looks the same, with its listener.
  const resume = action.state === 'ACTION_STATE_STOPPED' ? button('Resume…', acceptLoss) : action.pauseReason && change('Resume', 'ResumeAction');
  return [
    resume || change('Pause', 'PauseAction'),
    action.state === 'ACTION_STATE_FAILING' && change('Retry', 'RetryAction'),
    button('Remove', remove),
  ];
}
