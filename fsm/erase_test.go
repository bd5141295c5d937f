package fsm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/query/redaction"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/markers"
)

// eraser drives an erase as a member does, and has the words of TestScripts to set it up.
type eraser struct {
	*script
	t *testing.T
}

func newEraser(t *testing.T, lines ...string) eraser {
	e := eraser{&script{replica: newestReplica(t)}, t}
	e.do(lines...)
	return e
}

// do runs lines of a script, and returns what they print. A word that starts with @ stands for a marker.
func (e eraser) do(lines ...string) string {
	e.out = nil
	for _, text := range lines {
		e.run(e.parse(marked(text)))
	}
	return strings.Join(e.out, "\n")
}

var markerWords = map[string]string{}

func init() {
	for _, word := range strings.Fields("ada bob kid grandkid other body1 body2 body3") {
		markerWords[word] = markers.New()
	}
}

func marked(text string) string {
	for word, marker := range markerWords {
		text = strings.ReplaceAll(text, "@"+word, marker)
	}
	return text
}

// erase erases a key, or what a filter matches, and returns the counts of its receipt.
func (e eraser) erase(collection, keyOrFilter string) (erased, held uint64, steps int) {
	erased, held, steps, err := e.runErase(math.MaxInt, collection, keyOrFilter)
	check(e.t, err)
	return erased, held, steps
}

// eraseFor runs an erase for up to a number of commands, and reports whether it had more.
func (e eraser) eraseFor(commands int, collection, keyOrFilter string) (cutShort bool) {
	_, _, _, err := e.runErase(commands, collection, keyOrFilter)
	return err != nil
}

func (e eraser) runErase(maxCommands int, collection, keyOrFilter string) (erased, held uint64, steps int, err error) {
	ctx := context.Background()
	s, command := redaction.Selection{Collection: collection, Key: []byte(marked(keyOrFilter))}, &pb.Erase{Collection: collection}
	if strings.HasPrefix(keyOrFilter, "{") {
		command.Filter = e.parse("erase where=" + marked(keyOrFilter)).document("where")
		s.Filter, err = validate.ParseFilter(command.Filter)
		check(e.t, err)
	}
	for done := false; !done && err == nil; steps++ {
		e.read(func(v *state.View) {
			propose := func(c *pb.Command) (*pb.Deleted, error) {
				if maxCommands--; maxCommands < 0 {
					return nil, errors.New("cut short")
				}
				return e.apply(v.Clock(), c)[0].Deleted, nil
			}
			redact := func(r *pb.Redact) error {
				check(e.t, validate.Redact(r))
				for len(r.Events)+len(r.Replies) > 0 {
					outcome, err := propose(&pb.Command{Kind: &pb.Command_Redact{Redact: r}})
					if err != nil {
						return err
					}
					if same(e.t, "the redaction has made progress", outcome.Examined > 0, true); len(r.Events) > 0 {
						r.Events = r.Events[outcome.Examined:]
					} else {
						r.Replies = r.Replies[outcome.Examined:]
					}
				}
				return nil
			}
			plan, findErr := redaction.Find(ctx, v, s)
			check(e.t, findErr)
			if err = plan.Redact(ctx, v, redact); err != nil {
				return
			}
			command.Records = plan.Records
			var outcome *pb.Deleted
			if outcome, err = propose(&pb.Command{Kind: &pb.Command_Erase{Erase: command}}); err != nil {
				return
			}
			e.read(func(later *state.View) { err = plan.RedactAfter(ctx, later, v.Revision(), redact) })
			same(e.t, "the step has made progress", outcome.Examined > 0 || len(plan.Records) == 0, true)
			if erased += outcome.Deleted; int(outcome.Examined) == len(plan.Records) {
				held, done, s.Cursor = held+plan.Held, plan.Done, plan.Cursor
			}
		})
	}
	e.hash()
	e.replyUsage()
	return erased, held, steps, err
}

// stateHas requires the state to hold the markers of exactly some words, out of those given. A word after ! is absent.
func (e eraser) stateHas(words string) {
	e.t.Helper()
	stream := e.export()
	for word := range strings.FieldsSeq(words) {
		name, absent := strings.CutPrefix(word, "!")
		if bytes.Contains(stream, []byte(markerWords[name])) == absent {
			e.t.Errorf("%s is in the state: %v", name, absent)
		}
	}
}

func (e eraser) erases(collection, keyOrFilter string, wantErased, wantHeld uint64) {
	e.t.Helper()
	erased, held, _ := e.erase(collection, keyOrFilter)
	same(e.t, "the records erased and held", [2]uint64{erased, held}, [2]uint64{wantErased, wantHeld})
}

func TestEraseTakesAFamilyOutOfRecordsFeedsAndReplies(t *testing.T) {
	e := newEraser(t, "set users feed=values", "set notes feed=values",
		`put users/@ada value={"v":"@body1<x:200>"}`, `put users/@bob value={"v":"@body3"}`,
		`put notes/@kid value=@body2 parent=users/@ada id=1 issued=0s`, `put notes/@grandkid parent=notes/@kid`,
		"touch users/@ada get id=2 issued=0s", "touch users/@bob get id=3 issued=0s", "put users/@ada if-absent id=4 issued=0s")
	e.stateHas("ada kid grandkid body1 body2")
	events := strings.Count(e.do("feed users", "feed notes"), "\n")

	e.erases("users", "@ada", 3, 0)
	e.stateHas("!ada !kid !grandkid !body1 !body2 bob body3")
	same(t, "the number of events", strings.Count(e.do("feed users", "feed notes"), "\n"), events+3)
	// No retry applies again. The reply about another record is whole.
	for line, want := range map[string]string{
		"put notes/@kid value=@body2 parent=users/@ada id=1 issued=0s": "unknown: the write was applied, and its reply has been erased",
		"touch users/@ada get id=2 issued=0s":                          "unknown: the write was applied, and its reply has been erased",
		"touch users/@bob get id=3 issued=0s":                          marked("@body3"),
		"put users/@ada if-absent id=4 issued=0s":                      "condition failed: the details have been removed by an erase",
	} {
		if got := e.do(line); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	e.stateHas("!ada !kid")
	// A new record under the key gets replies that do not depend on the redacted base.
	again := []string{`put users/@ada value={"v":"@other<y:200>"}`, "touch users/@ada get id=5 issued=0s"}
	if first := e.do(again...); !strings.HasSuffix(first, e.do(again[1])) {
		t.Errorf("the retry of a later write differs from %q", first)
	}
}

func TestEraseLeavesTheRepliesAboutTheSameKeyInAnotherCollection(t *testing.T) {
	retried := []string{"touch codes/@ada get id=1 issued=0s", "put notes/@kid parent=codes/@ada id=2 issued=0s"}
	e := newEraser(t, "put users/@ada", "put codes/@ada value=@body1")
	first := e.do(retried...)
	e.erases("users", "@ada", 1, 0)
	same(t, "the replies to the retries", e.do(retried...), first)
}

func TestEraseFindsWhatHasExpiredOrIsWaitingForItsCascade(t *testing.T) {
	e := newEraser(t, "set users feed=values", `put users/@ada value={"v":"@body1"} ttl=1s`, `put users/@bob value={"v":"@body3"} ttl=1s`,
		"put notes/@kid parent=users/@ada", "put slow/@grandkid value=@body2 parent=notes/@kid", "put slow/@other parent=users/@bob", "pause slow")
	e.sweepAll(1, origin+2000)
	cascade := sweepOf(2)
	cascade.GetSweep().Batches[0].Cascade = 10
	e.apply(origin+2000, cascade)
	same(t, "what is stored", e.do("count users scope=expired", "count notes scope=expired", "count slow scope=expired"), "0\n0\n2")

	// The filter matches only an image. The grandchild is known only by way of the event of the child's cascade.
	e.erases("users", `{"v":"@body1"}`, 1, 0)
	e.stateHas("!ada !kid !grandkid !body1 !body2 bob body3 other")
	e.erases("users", "@bob", 1, 0)
	e.stateHas("!bob !body3 !other")
}

func TestEraseCountsAndLeavesHeldRecordsWithTheirEvents(t *testing.T) {
	e := newEraser(t, "set users feed=values", `put users/@ada value={"who":1,"v":"@body1"}`, `put users/@bob value={"who":1,"v":"@body2"}`,
		"put notes/@kid parent=users/@bob", "hold users/@bob")
	e.erases("users", `{"who":1}`, 1, 2)
	e.stateHas("!ada !body1 bob kid body2")
	if feed := e.do("feed users"); strings.Count(feed, marked("@bob")) != 2 {
		t.Errorf("the events of the held record have changed:\n%s", feed)
	}
}

func TestEraseByFilterKeepsARecordThatNoLongerMatches(t *testing.T) {
	e := newEraser(t, "set users feed=values", `put users/@ada value={"who":1,"v":"@body1"}`, `put users/@ada value={"who":2,"v":"@body2"}`)
	e.erases("users", `{"who":1}`, 0, 0)
	e.stateHas("!body1 ada body2")
}

func TestEraseOfALargeFamilyGoesInStepsFromTheLeavesUp(t *testing.T) {
	e := newEraser(t, `put users/@ada value={"who":1}`, `put users/@bob value={"who":1}`)
	for batch := range 5 {
		var ops []*pb.Operation
		for i := range 500 {
			ops = append(ops, e.parse(marked(fmt.Sprintf("put notes/@kid-%d-%d parent=users/@ada", batch, i))).operation())
		}
		e.apply(origin, writeOf(ops...))
	}
	if erased, _, steps := e.erase("users", `{"who":1}`); erased != 2502 || steps != 2 {
		t.Errorf("erased %d records in %d steps", erased, steps)
	}
	e.stateHas("!ada !bob !kid")
}

func TestEraseRedactsTheReceiptsThatAreAboutItsRecords(t *testing.T) {
	e := newEraser(t, "put users/@ada", "put users/@bob")
	commands := map[string]*pb.Command{}
	for word, key := range map[string]string{"body1": "@ada", "body2": "", "body3": "@bob"} {
		subjects := reply.SubjectsOf([]*pb.Name{{Collection: "users", Key: []byte(marked(key))}})
		commands[word] = writeOf()
		commands[word].DoorReply = &pb.DoorReply{Id: []byte(word), Session: []byte(word), Reply: bytes.Repeat([]byte(markerWords[word]), 20), Subjects: subjects}
		e.apply(origin, commands[word])
	}
	e.erases("users", "@ada", 1, 0)
	e.stateHas("!body1 !body2 body3")
	for word, command := range commands {
		results, err := e.try(e.entry(origin, command))
		check(t, err)
		if lost := results[0].Failure.GetReplyLost(); lost == (word == "body3") || !lost && results[0].EarlierReply == nil {
			t.Errorf("the retry of %s got %v", word, results[0])
		}
	}
}

func TestEraseRedactsWhatFormat1HasStored(t *testing.T) {
	e := eraser{&script{replica: newReplica(t)}, t}
	e.do("set users feed=values", "put users/@ada value=@body1 id=1 issued=0s", "take users/@ada receipt=1 reply=@body2", "raise")
	e.erases("users", "@ada", 0, 0)
	e.stateHas("!ada !body1 !body2")
	if got := e.do("take users/@ada receipt=1 reply=@body2"); !strings.Contains(got, "its reply has been erased") {
		t.Errorf("the retry got %q", got)
	}
}

func TestEraseOfAnUnknownCollectionIsRefused(t *testing.T) {
	newEraser(t, "put users/ada").read(func(v *state.View) {
		if _, err := redaction.Find(t.Context(), v, redaction.Selection{Collection: "user", Key: []byte("ada")}); !errcode.Is(err, errcode.NotFound) {
			t.Errorf("got %v", err)
		}
	})
}

func TestEraseTakesKeysOutOfTheProblemOfAFailedIndex(t *testing.T) {
	t.Parallel()
	e := newEraser(t, `put c/@ada value={"n":1}`, `put c/@bob value={"n":1}`)
	e.inlineRecords = 1
	e.do("index c fields=n unique", "drain c")
	named := func() (inProblem, inStatus bool) {
		e.read(func(v *state.View) {
			inProblem = strings.Contains(v.Catalog.ByName["c"].Indexes[0].Problem, marked("@ada"))
			reader := query.At(v, 0)
			summaries, err := reader.Collections(context.Background())
			check(t, err)
			retained, err := reader.Retained(summaries, query.FeedRetention{})
			check(t, err)
			inStatus = slices.ContainsFunc(retained, func(r *pb.Retainer) bool { return r.Kind == "index" && strings.HasPrefix(r.Name, "c/") })
		})
		return inProblem, inStatus
	}
	inProblem, inStatus := named()
	same(t, "the key is in the problem, and the index in the status", []bool{inProblem, inStatus}, []bool{true, true})
	e.erase("c", "@ada")
	inProblem, inStatus = named()
	same(t, "the same after the erase", []bool{inProblem, inStatus}, []bool{false, false})
}

func TestEraseTakesAKeyOutOfTheCursorOfAPausedCascade(t *testing.T) {
	t.Parallel()
	e := newEraser(t, "put p/parent", "put c/a-@kid parent=p/parent", "put c/b parent=p/parent", "del p/parent", "drain c share=1 rounds=1", "pause c")
	stored := func() (found bool) {
		e.read(func(v *state.View) {
			check(t, storage.Walk(v.Snapshot, keys.All(), func(key, value []byte) error {
				found = found || bytes.Contains(slices.Concat(key, value), []byte(marked("@kid")))
				return nil
			}))
		})
		return found
	}
	same(t, "the key is stored before the erase", stored(), true)
	e.erase("c", "a-@kid")
	same(t, "the key is stored after the erase", stored(), false)
	same(t, "the rest of the cascade", e.do("resume c", "drain c", "scan c scope=expired"), "ok\n1 rounds, 1 events\n[]")
}

func TestEraseFindsTheDescendantsOfARecordWhoseCollectionHasBeenDropped(t *testing.T) {
	for name, after := range map[string][]string{
		"before the cascade":                  {},
		"after the cascade":                   {"drain notes"},
		"after the name has been used again":  {"drain notes", "put users/new"},
		"before the cascade of an older drop": {"put more/a", "put notes/a parent=more/a", "drop more", "put users/new"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEraser(t, "set notes feed=values", "put users/@ada", "put users/@bob", "put notes/@kid value=@body1 parent=users/@ada",
				"put notes/@grandkid value=@body2 parent=notes/@kid", "put notes/@other value=@body3 parent=users/@bob", "drop users")
			e.do(after...)
			e.erase("users", "@ada")
			e.stateHas("!ada !kid !grandkid !body1 !body2 bob other body3")
		})
	}
}

func TestEraseByFilterFindsTheDescendantsOfARecordWhoseKeyHasBeenUsedAgain(t *testing.T) {
	for _, cascade := range []string{"drain notes", "pause notes"} {
		e := newEraser(t, "set users feed=values", "set notes feed=values", `put users/k value={"v":"@ada"}`,
			"put notes/n value=@body1 parent=users/k", "put notes/@grandkid value=@body2 parent=notes/n", "del users/k", cascade,
			`put users/k value={"v":"@bob"}`, "put notes/n value=@body3 parent=users/k")
		e.erase("users", `{"v":"@ada"}`)
		e.stateHas("!ada !grandkid !body1 !body2 bob body3")
		same(t, "the records that stay", e.do("count users scope=expired", "count notes scope=expired"), "1\n1")
	}
}

func TestEraseCountsTheHeldChildOfARecordThatHasBeenRemoved(t *testing.T) {
	e := newEraser(t, "put users/@ada", "put notes/@kid parent=users/@ada", "hold notes/@kid", "del users/@ada", "drain notes")
	e.erases("users", "@ada", 0, 1)
}

func TestEraseThatIsCutShortFindsTheRestWhenItIsRepeated(t *testing.T) {
	for commands, cutShort := 0, true; cutShort; commands++ {
		e := newEraser(t, "set a feed=values", "set b feed=values", "set c feed=values", `put a/k value={"v":"@ada"}`,
			"put b/@kid value=@body1 parent=a/k", "put b/@grandkid parent=b/@kid", "put c/@other value=@body2 parent=b/@grandkid",
			"put d/@bob value=@body3 parent=c/@other", "pause d", "del a/k", "drain b", "drain c")
		cutShort = e.eraseFor(commands, "a", `{"v":"@ada"}`)
		e.erase("a", `{"v":"@ada"}`)
		e.stateHas("!ada !kid !grandkid !other !bob !body1 !body2 !body3")
	}
}

func TestEraseByFilterLeavesWhatIsLiveOfAnotherRecordThatHasHadTheKey(t *testing.T) {
	for _, third := range []string{"put other/k", `put rooms/k value={"v":"@other"}`} {
		e := newEraser(t, "set rooms feed=values", "set invoices min-retention=1h", `put rooms/k value={"v":"@ada"}`, "del rooms/k",
			`put rooms/k value={"v":"@bob"}`, "put orders/b parent=rooms/k", "put invoices/b parent=orders/b", "put invoices/c parent=rooms/k",
			"put lines/b parent=invoices/b", "put lines/c parent=invoices/c", "del rooms/k", "drain orders", third)
		e.erases("rooms", `{"v":"@ada"}`, 0, 0)
		same(t, "the live records", e.do("count lines", "count invoices"), "2\n2")
	}
}

func TestEraseEndsIfASelectedRecordDescendsFromOneOfManyOrphans(t *testing.T) {
	e := newEraser(t, "set t feed=values", `put t/root value={"who":1}`)
	e.putMany("put t/%d parent=t/root")
	e.do(`put t/g value={"who":1} parent=t/0`, "pause t", "del t/root")
	e.erases("t", `{"who":1}`, 2101, 0)
}

func TestEraseRemovesLargeOrphansBeforeTheRecordThatTheyAreFoundThrough(t *testing.T) {
	e := newEraser(t, `put u/ada value={"who":1}`)
	for i := range 30 {
		e.do(fmt.Sprintf("put kids/%d value=<x:400000> parent=u/ada", i))
	}
	e.do("pause kids", "del u/ada", `put u/ada value={"who":1}`)
	e.erases("u", `{"who":1}`, 31, 0)
}

// putMany writes 2,100 records, which is more than one step of an erase takes. line has a %d for the record's number.
func (e eraser) putMany(line string) {
	for batch := range 3 {
		var ops []*pb.Operation
		for i := range 700 {
			ops = append(ops, e.parse(fmt.Sprintf(line, batch*700+i)).operation())
		}
		e.apply(origin, writeOf(ops...))
	}
}

func TestEraseCountsAHeldRecordWhoseParentAnEarlierStepRemoves(t *testing.T) {
	tree := []string{"put u/ada", "put orders/0 parent=u/ada", "put invoices/i parent=orders/0", "hold invoices/i"}
	t.Run("an orphan", func(t *testing.T) {
		e := newEraser(t, append(tree, "pause orders", "del u/ada")...)
		e.erases("u", "ada", 1, 1)
	})
	t.Run("a part of a large tree", func(t *testing.T) {
		e := newEraser(t, tree...)
		e.putMany("put orders/1-%d parent=u/ada")
		e.erases("u", "ada", 2102, 1)
	})
}

func TestEraseFollowsTheEventsOfAKeyThatAnOrphanHas(t *testing.T) {
	e := newEraser(t, "put u/@ada", "put orders/1 parent=u/@ada", "put lines/@kid parent=orders/1", "del u/@ada", "drain orders", "drain lines",
		"put u/@ada", "put orders/1 parent=u/@ada", "pause orders", "del u/@ada")
	e.erase("u", "@ada")
	e.stateHas("!ada !kid")
}

func TestEraseTakesAllDescendantsOfASelectedRecordThatIsAlsoAnOrphan(t *testing.T) {
	e := newEraser(t, "set invoices min-retention=1h", `put u/k value={"who":1}`, `put u/c value={"who":1} parent=u/k`,
		"put invoices/i parent=u/c", "put lines/l parent=invoices/i", "pause u", "del u/k", `put u/k value={"who":1}`)
	e.erases("u", `{"who":1}`, 3, 1)
}

func TestEraseByFilterFindsTheRetainedChildOfAnEarlierRecordWithTheKey(t *testing.T) {
	start := func(t *testing.T, next string) eraser {
		return newEraser(t, "set u feed=values", "set invoices min-retention=1h", `put u/a value={"who":1}`, "put invoices/i parent=u/a",
			"put lines/l parent=invoices/i", "del u/a", "drain invoices", next)
	}
	t.Run("in the first of several steps", func(t *testing.T) {
		e := start(t, `put u/a value={"who":1}`)
		e.putMany(`put u/b%d value={"who":1}`)
		e.erases("u", `{"who":1}`, 2102, 1)
	})
	t.Run("when the key is another person's", func(t *testing.T) {
		start(t, `put u/a value={"who":2}`).erases("u", `{"who":1}`, 1, 1)
	})
}

func TestEraseByFilterCountsAHeldRecordWhoseKeyHasAMatchingImage(t *testing.T) {
	e := newEraser(t, "set u feed=values", `put u/a value={"who":1}`, "del u/a", `put u/a value={"who":2}`, "hold u/a")
	e.erases("u", `{"who":1}`, 0, 1)
}

func TestEraseDoesNotTakeTheFormerNameOfAChildCollectionForTheSelectedOne(t *testing.T) {
	e := newEraser(t, "set invoices min-retention=1h", "put users/42", "put old/42", "put a/x parent=old/42", "put invoices/i parent=a/x",
		"put lines/l parent=invoices/i", "del old/42", "drain a", "put old/42 parent=users/42")
	e.apply(origin, &pb.Command{Kind: &pb.Command_RenameCollection{RenameCollection: &pb.RenameCollection{From: "old", To: "orders"}}})
	same(t, "the renamed records", e.do("count orders"), "1")
	e.erases("users", "42", 2, 0)
	same(t, "the live records", e.do("count lines"), "1")
}

func TestEraseByFilterLeavesTheChildrenThatAreWaitingForARescue(t *testing.T) {
	e := newEraser(t, "set u feed=values", `put u/a value={"who":1} ttl=1s`, "put notes/n parent=u/a")
	e.do("tick at=2s", "rescue u ttl=1h", `put u/a value={"who":2} ttl=1h`)
	e.erases("u", `{"who":1}`, 0, 0)
	e.do("drain notes")
	same(t, "the rescued children", e.do("count notes"), "1")
}

func TestEraseByFilterFollowsTheCascadesOfFormat1ThroughAKeyThatHasBeenUsedAgain(t *testing.T) {
	e := eraser{&script{replica: newReplica(t)}, t}
	e.do("set rooms feed=values", `put rooms/k value={"v":"@ada"}`, "put notes/@kid parent=rooms/k", "del rooms/k", "drain notes")
	e.apply(origin, &pb.Command{Kind: &pb.Command_RaiseFormat{RaiseFormat: &pb.RaiseFormat{To: 2}}})
	e.do(`put rooms/k value={"v":"@bob"}`)
	e.erase("rooms", `{"v":"@ada"}`)
	e.stateHas("!ada !kid bob")
}
