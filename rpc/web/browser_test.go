//go:build browser

package web_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

var shots = flag.String("shots", "", "a directory for a screenshot of each page")

// browser is a tab of Chromium that is worked by the keyboard alone. An
// exception, or a breach of the content policy, fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func browse(t *testing.T, url string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.NoSandbox, chromedp.IgnoreCertErrors, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx, chromedp.WithErrorf(t.Logf))
	messages := chromedp.Console(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for m, err := range messages {
			if err == nil && m.Source != "network" && (m.IsException() || m.Type == chromedp.ConsoleError) {
				t.Errorf("the page has logged: %v at %s:%d", m, m.URL, m.Line+1)
			}
		}
	})
	t.Cleanup(func() {
		stop()
		reading.Wait()
	})
	b := &browser{t, ctx}
	must(chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}))
	b.do(chromedp.EmulateViewport(1280, 960), chromedp.Navigate(url))
	return b
}

func (b *browser) do(actions ...chromedp.Action[chromedp.Void]) {
	check(chromedp.Do(b.ctx, actions...))
}

// eval applies a function of JavaScript to some strings, and spells its result.
func (b *browser) eval(function string, args ...string) string {
	expression := fmt.Sprintf("String((%s)(...%s))", function, must(json.Marshal(append([]string{}, args...))))
	return must(chromedp.Run(b.ctx, chromedp.Evaluate[string](expression)))
}

// text is what an element shows, with each run of white space as one space.
func (b *browser) text(selector string) string {
	return strings.Join(strings.Fields(b.eval(`(s) => { const e = document.querySelector(s); return e?.checkVisibility() ? e.innerText : '' }`, selector)), " ")
}

// await waits for an element's text to match a regular expression.
func (b *browser) await(selector, pattern string) {
	b.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !regexp.MustCompile(pattern).MatchString(b.text(selector)); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("%s shows %q, not %q; the page: %s", selector, b.text(selector), pattern, b.text("body"))
		}
	}
}

func (b *browser) keys(keys string) { b.do(chromedp.KeyEvent(keys)) }

// focused is the name of the control that has the focus.
func (b *browser) focused() string {
	return b.eval(`() => { const e = document.activeElement; return e.matches('a, button, input, select, [tabindex="0"]')
		? e.ariaLabel ?? (e.labels?.length ? e.labels[0].innerText.split('\n')[0] : e.innerText) : '' }`)
}

// reach presses Tab until a control whose name starts so has the focus.
func (b *browser) reach(name string) {
	b.t.Helper()
	for presses := 0; !strings.HasPrefix(b.focused(), name); presses++ {
		if presses == 200 {
			b.t.Fatalf("Tab does not reach %q; the page: %s", name, b.text("body"))
		}
		b.keys(kb.Tab)
	}
}

func (b *browser) press(name string) {
	b.t.Helper()
	b.reach(name)
	b.keys(kb.Enter)
}

// enter replaces the text of an input, or picks the option of a select that starts so.
func (b *browser) enter(name, text string) {
	b.t.Helper()
	b.reach(name)
	if b.eval(`() => document.activeElement.select?.() ?? document.activeElement.tagName`) == "INPUT" {
		b.keys(kb.Backspace)
	}
	b.keys(text)
}

// inspection names what is wrong with the page as it is drawn.
const inspection = `(scheme) => {
	const luminance = (color) => color.match(/[\d.]+/g).slice(0, 3).map((c) => c / 255)
		.map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)).reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0);
	const ground = (e) => (getComputedStyle(e).backgroundColor === 'rgba(0, 0, 0, 0)' ? ground(e.parentElement) : luminance(getComputedStyle(e).backgroundColor));
	const faults = [];
	if ((ground(document.body) > 0.5) !== (scheme === 'light')) faults.push('the page is not ' + scheme);
	if (document.documentElement.scrollWidth > innerWidth) faults.push('the page is wider than the window');
	for (const e of [...document.querySelectorAll('body *')].filter((e) => e.checkVisibility())) {
		const [dim, bright] = [luminance(getComputedStyle(e).color), ground(e)].sort((a, b) => a - b);
		if ([...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim()) && (bright + 0.05) / (dim + 0.05) < 4.5) faults.push('faint: ' + e.outerHTML);
		if (e.matches('button') && e.getBoundingClientRect().right > innerWidth) faults.push('beyond the window: ' + e.outerHTML);
		if (e.matches('h1') && e.offsetHeight > 40 && e.offsetWidth < e.parentElement.offsetWidth * 0.8) faults.push('squeezed: ' + e.outerHTML);
		if (e.matches('input, select') && !e.labels.length && !e.ariaLabel) faults.push('unnamed: ' + e.outerHTML);
	}
	for (const { name } of performance.getEntriesByType('resource')) if (!name.startsWith(location.origin)) faults.push('from outside: ' + name);
	return faults.join('; ');
}`

// look inspects the page on a phone and a desk, in light and dark.
func (b *browser) look(page string) {
	b.t.Helper()
	for _, view := range []struct {
		name, scheme string
		width        int64
	}{{"phone", "light", 390}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		b.do(chromedp.EmulateViewport(view.width, 960))
		scheme := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}}
		must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: scheme}))
		if faults := b.eval(inspection, view.scheme); faults != "" {
			b.t.Errorf("%s, %s: %.1000s", page, view.name, faults)
		}
		if *shots != "" {
			shoot := chromedp.FullScreenshot(100)
			if b.text("dialog") != "" {
				shoot = chromedp.CaptureScreenshot() // It stands in the window, and not in the page.
			}
			picture := must(chromedp.Run(b.ctx, shoot))
			check(os.WriteFile(filepath.Join(*shots, page+"-"+view.name+".png"), picture, 0o644))
		}
	}
}

// save presses a button, and returns the name and the content of the file that the browser then saves.
func (b *browser) save(button string) (name, content string) {
	b.t.Helper()
	dir := b.t.TempDir()
	must(chromedp.Call(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir}))
	b.press(button)
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(25 * time.Millisecond) {
		// Chromium writes under a name with another ending, and renames the file when it is complete.
		for _, file := range must(os.ReadDir(dir)) {
			if ending := filepath.Ext(file.Name()); ending == ".json" || ending == ".jsonl" {
				if text := must(os.ReadFile(filepath.Join(dir, file.Name()))); len(text) > 0 {
					return file.Name(), string(text)
				}
			}
		}
	}
	b.t.Fatalf("%s has saved no file; the page: %s", button, b.text("body"))
	return "", ""
}

// checkNoMarkup fails the test if the page has made an element of the <img> or <b> in a user's text.
func (b *browser) checkNoMarkup() {
	b.t.Helper()
	if made := b.eval(`() => document.querySelector('main img, main b, #trail img, #trail b')?.outerHTML ?? ''`); made != "" {
		b.t.Errorf("the page has made %s", made)
	}
}
