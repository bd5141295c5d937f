package mongodb_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestADriverCannotRemoveAProtectedDocument(t *testing.T) {
	t.Parallel()
	f := start(t)
	for name, protection := range map[string]struct {
		set     func(*client.Collection) error
		message string
	}{
		"held":     {func(c *client.Collection) error { return c.HoldWhere(f.ctx, "{}", client.Matter("acme")) }, "legal hold"},
		"retained": {func(c *client.Collection) error { return c.Configure(f.ctx, client.MinRetention(time.Hour)) }, "minimum retention lasts until"},
	} {
		mail := f.driver("").Collection(name)
		need(mail.InsertOne(f.ctx, M{"_id": "a"}))(t)
		if err := protection.set(f.lapse.Collection("app." + name)); err != nil {
			t.Fatal(err)
		}
		_, deleteErr := mail.DeleteOne(f.ctx, M{"_id": "a"})
		_, deleteManyErr := mail.DeleteMany(f.ctx, M{})
		_, replaceErr := mail.ReplaceOne(f.ctx, M{"_id": "a"}, M{"n": 1})
		for i, err := range []error{deleteErr, deleteManyErr, replaceErr, mail.Drop(f.ctx)} {
			if !hasCode(err, 20) || !strings.Contains(err.Error(), protection.message) {
				t.Errorf("%s, change %d: got %v, want %s", name, i, err, protection.message)
			}
		}
		if count := need(mail.CountDocuments(f.ctx, M{"n": nil}))(t); count != 1 {
			t.Errorf("%s has %d unchanged documents", name, count)
		}
	}
	need(f.driver("").Collection("free").InsertOne(f.ctx, M{}))(t)
	if err := f.driver("").Drop(f.ctx); !hasCode(err, 20) || !strings.Contains(err.Error(), "stopped after dropping 1 of the 3 collections") {
		t.Errorf("the drop of the database gave %v", err)
	}
}
