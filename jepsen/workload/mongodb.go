package workload

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/testmongo"
)

// The collections of the MongoDB door, which is used through the official driver with its own retries.
const documentCollection, documentCounters = "chaos.documents", "chaos.counters"

// idPrefix goes before each key, which is a number, to make an _id. A string of digits alone would be stored under an
// escaped key (see package mongoid).
const idPrefix = "k"

// driver holds the MongoDB clients. Reads have a client of their own, because the client for writes loses answers on
// purpose, and pauses after each loss to look for the primary.
type driver struct {
	writes, reads *mongo.Client
	// start is the resume token of the change stream before any write.
	start bson.Raw
}

// connectMongoDB makes the driver's clients. They write through the primary, and read through any member.
func (c *Clients) connectMongoDB() (err error) {
	e := c.endpoints
	through := func(dialer options.ContextDialer) *options.ClientOptions {
		o := testmongo.Options(e.MongoDB, nil).SetDialer(dialer)
		if e.Keys != nil {
			id, secret, _ := strings.Cut(e.Keys.Root, ":")
			o.SetAuth(options.Credential{Username: id, Password: secret})
		}
		return o
	}
	if c.driver.writes, err = mongo.Connect(through(testmongo.Lossy(e, losesAnswer))); err == nil {
		c.driver.reads, err = mongo.Connect(through(e).SetReadPreference(readpref.Nearest()).SetLocalThreshold(time.Second))
	}
	return err
}

func (d *driver) close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), longTimeout)
	defer cancel()
	for _, c := range []*mongo.Client{d.writes, d.reads} {
		if c != nil {
			err = errors.Join(err, c.Disconnect(ctx))
		}
	}
	return err
}

func collectionOf(c *mongo.Client, name string) *mongo.Collection {
	db, collection, _ := strings.Cut(name, ".")
	return c.Database(db).Collection(collection)
}

func (d *driver) prepare(ctx context.Context) error {
	c := collectionOf(d.writes, documentCollection)
	created := c.Database().CreateCollection(ctx, c.Name(), options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": true}))
	_, indexed := c.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.M{"at": 1}, Options: options.Index().SetExpireAfterSeconds(0)})
	stream, err := c.Watch(ctx, mongo.Pipeline{})
	if err == nil {
		d.start, err = stream.ResumeToken(), stream.Close(ctx)
	}
	return errors.Join(created, indexed, err)
}

func (c *Clients) mongoDB() door {
	return door{Clients: c, items: documentCollection, counters: documentCounters, do: c.doDocument}
}

// faultCodes are the error codes that a fault may cause: a time limit (50 and 262), a change of the primary (10107 and
// 11602), a member that stops (11600), and a full disk (14031). 0 is an error that has no code of MongoDB's.
var faultCodes = []int{0, 50, 262, 10107, 11600, 11602, 14031}

// doDocument performs and records one operation through the driver.
func (c *Clients) doDocument(timeout time.Duration, req history.Request) history.Op {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	req.Key = idPrefix + strings.TrimPrefix(req.Key, idPrefix)
	op := history.Op{Request: req, Via: "mongodb", Call: time.Now(), Outcome: history.Unknown}
	found, err := c.driver.perform(ctx, req)
	switch op.Return, op.Answer.Value = time.Now(), found.Value; {
	case err == nil:
		op.Outcome = history.OK
	case errors.Is(err, mongo.ErrNoDocuments):
		op.Outcome = history.NotFound
	case refusedForClock(err):
		op.Outcome = history.ClockAhead
	case slices.ContainsFunc(mongo.ErrorCodes(err), func(code int) bool { return !slices.Contains(faultCodes, code) }):
		op.Outcome, op.Error = history.Unexpected, err.Error()
	case req.Kind.Reads():
		op.Outcome = history.NotApplied
	}
	c.History.Add(op)
	return op
}

func (d *driver) perform(ctx context.Context, req history.Request) (found body, err error) {
	id, at := bson.M{"_id": req.Key}, bson.DateTime(req.At)
	reads, writes, after := collectionOf(d.reads, req.Collection), collectionOf(d.writes, req.Collection), options.FindOneAndUpdate().SetReturnDocument(options.After)
	var result *mongo.SingleResult
	switch req.Kind {
	case history.Put:
		_, err = writes.InsertOne(ctx, bson.M{"_id": req.Key, "value": req.Value, "at": at})
		return found, err
	case history.Get:
		result = reads.FindOne(ctx, id)
	case history.Scan:
		// Through the TTL index.
		result = reads.FindOne(ctx, bson.M{"_id": bson.Regex{Pattern: "^" + req.Key + "$"}, "at": bson.M{"$gt": bson.DateTime(0)}})
	case history.Check:
		// No document has this field, so this is a write that changes nothing.
		result = reads.FindOneAndUpdate(ctx, id, bson.M{"$unset": bson.M{"nothing": 1}})
	case history.Touch:
		result = writes.FindOneAndUpdate(ctx, id, bson.M{"$set": bson.M{"at": at}}, after)
	default:
		result = writes.FindOneAndUpdate(ctx, id, bson.M{"$inc": bson.M{"value": 1}}, after.SetUpsert(true))
	}
	err = result.Decode(&found)
	return found, err
}

// change is a change event.
type change struct {
	Token struct {
		Data string `bson:"_data"`
	} `bson:"_id"`
	Key struct {
		ID string `bson:"_id"`
	} `bson:"documentKey"`
	Operation string `bson:"operationType"`
	Old       body   `bson:"fullDocumentBeforeChange"`
	New       body   `bson:"fullDocument"`
	Expired   bool
}

func (c change) event() event {
	// A resume token begins with the event's revision, in hexadecimal.
	const revisionDigits = 16
	e := event{Key: c.Key.ID, Cause: client.Put, Existed: c.Operation != "insert", Old: c.Old.Value, New: c.New.Value}
	e.Revision, _ = strconv.ParseUint(c.Token.Data[:min(revisionDigits, len(c.Token.Data))], 16, 64) // No event has the revision 0.
	if c.Expired {
		e.Cause = client.Expired
	} else if c.Operation == "delete" {
		e.Cause = client.Deleted
	}
	return e
}

// followChanges reads the change stream up to endKey, and opens it again on any member every second.
func (d *driver) followChanges(ctx context.Context, t *transcript) (err error) {
	token, ended := d.start, false
	read := func() error {
		visit, leave := context.WithTimeout(ctx, time.Second)
		defer leave()
		stream, err := collectionOf(d.reads, documentCollection).Watch(visit, mongo.Pipeline{}, options.ChangeStream().SetResumeAfter(token).
			SetFullDocument(options.Required).SetFullDocumentBeforeChange(options.Required).SetMaxAwaitTime(100*time.Millisecond))
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close(visit) }() // A member forgets a cursor by itself.
		for !ended && stream.Next(visit) {
			var c change
			if err := stream.Decode(&c); err != nil {
				return err
			}
			if token, ended = slices.Clone(stream.ResumeToken()), c.Key.ID == endKey; !ended {
				t.events = append(t.events, c.event())
			}
		}
		return stream.Err()
	}
	for !ended && wait.For(ctx, 20*time.Millisecond) {
		err = read()
	}
	return err
}
