package action

import (
	"path"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func named(t testing.TB, l Location, value any) (string, error) {
	doc, err := bson.Marshal(bson.M{"file": bson.M{"key": value}})
	if err != nil {
		t.Fatal(err)
	}
	return l.NamedObject(doc, "file.key")
}

func TestOnlyAnObjectWithinThePrefixIsNamed(t *testing.T) {
	l, err := ParseLocation("s3://bucket/uploads?endpoint=http://127.0.0.1:9000")
	if err != nil {
		t.Fatal(err)
	}
	for value, want := range map[any]string{"uploads/a b%2F?.png": "uploads/a b%2F?.png", "s3://bucket/uploads/x/y": "uploads/x/y", nil: ""} {
		if got, err := named(t, l, value); got != want || err != nil {
			t.Errorf("%q names %q, %v", value, got, err)
		}
	}
	for _, value := range []any{
		"", 7, true, bson.A{"uploads/a"}, "a.png", "uploads", "uploads/", "uploads-old/a", "uploads/../a", "uploads/./a", "uploads//a", "/uploads/a",
		`uploads/..\a`, "uploads/a\n", "s3://other/uploads/a", "s3://bucket/private/a", "s3://bucket/", "https://bucket.example/uploads/a",
		"uploads/" + strings.Repeat("a", maxObjectKey),
	} {
		if got, err := named(t, l, value); got != "" || err == nil {
			t.Errorf("%q names %q, %v", value, got, err)
		}
	}
}

func FuzzNamedObject(f *testing.F) {
	f.Add("s3://bucket/uploads/?region=eu-west-1", "uploads/a")
	f.Add("s3://bucket", "s3://bucket/a/../b")
	f.Add("s3://bucket/a/../b", "b/c")
	f.Add("file:///a/../b", "")
	f.Fuzz(func(t *testing.T, url, value string) {
		l, err := ParseLocation(url)
		if err != nil || l.Dir != "" {
			return
		}
		if key, _ := named(t, l, value); key != "" && (path.Clean("/"+key) != "/"+key || !strings.HasPrefix(key, l.Prefix) || key == l.Prefix) {
			t.Errorf("within %+v, %q names %q", l, value, key)
		}
	})
}
