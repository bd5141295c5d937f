// Builds elements. A string always becomes text: the page never parses markup.

export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === 'function') element.addEventListener(name, value);
    else if (value || value === 0) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

// Leaves an element alone if it would not change, so that a selection in it lasts.
export function fill(element, ...children) {
  const next = element.cloneNode();
  next.append(...children.flat().filter(Boolean));
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

export const alertLine = () => el('p', { role: 'alert' });

export const labelled = (text, control, attributes) => el('label', attributes, text, control);

export const select = (attributes, options) =>
  el('select', attributes, Object.entries(options).map(([value, text]) => el('option', { value }, text)));

// An input for a name, a key or a filter, which the browser neither corrects nor remembers.
export const textInput = (attributes) => el('input', { autocomplete: 'off', spellcheck: 'false', ...attributes });

export const hint = (...text) => el('p', { class: 'quiet' }, ...text);

// The content of a dl of the class facts. It leaves out a pair that is false.
export const facts = (pairs) => pairs.filter(Boolean).flatMap(([name, value]) => [el('dt', {}, name), el('dd', {}, value)]);

export const figures = (pairs) => pairs.map(([name, value, tone]) => el('div', {}, el('dt', {}, name), el('dd', { class: tone }, value)));

// Returns a listener that runs one action at a time, and shows how it failed.
export function attempt(alert, action) {
  let running = false;
  return async (event) => {
    event.preventDefault();
    const control = event.submitter ?? event.currentTarget;
    if (running) return;
    running = true;
    control.setAttribute('aria-disabled', 'true');
    fill(alert);
    try {
      await action();
    } catch (error) {
      if (error.name !== 'AbortError') fill(alert, error.message);
    } finally {
      running = false;
      control.removeAttribute('aria-disabled');
    }
  };
}

// Opens a modal dialog. With an action, that is confirmed by a button and closes it. After that, done is given
// the action's result. The action is given a signal that ends if the dialog is cancelled while it runs.
export function dialog(title, content, { confirm, tone = 'primary', action, done } = {}) {
  const alert = alertLine();
  const cancelled = new AbortController();
  const cancel = () => {
    cancelled.abort();
    box.close();
  };
  const submit = attempt(alert, async () => {
    const result = await action(cancelled.signal);
    box.close();
    done?.(result);
  });
  const box = el('dialog', { 'aria-label': title, cancel, close: () => box.remove() },
    el('form', { submit },
      el('h2', {}, title), content, alert,
      el('div', { class: 'row' },
        el('button', { type: 'button', click: cancel }, action ? 'Cancel' : 'Close'),
        action && el('button', { class: tone }, confirm))));
  document.querySelector('main').append(box);
  box.showModal();
  return box;
}
