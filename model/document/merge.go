package document

import "go.mongodb.org/mongo-driver/v2/bson"

// Merge applies an RFC 7386 merge patch. Fields keep their order, and new ones
// go at the end. The result is no deeper than the deeper of its arguments.
func Merge(doc, patch bson.Raw) bson.Raw {
	return appendMerged(make([]byte, 0, len(doc)+len(patch)), doc, patch)
}

func appendMerged(dst []byte, doc, patch bson.Raw) []byte {
	changes := map[string]bson.RawValue{}
	for name, change := range Fields(patch) {
		changes[string(name)] = change
	}
	dst, start := openDocument(dst)
	for name, old := range Fields(doc) {
		if change, ok := changes[string(name)]; ok {
			dst = appendChanged(dst, name, old, change)
			delete(changes, string(name))
		} else {
			dst = appendField(dst, name, old)
		}
	}
	for name, change := range Fields(patch) {
		if _, ok := changes[string(name)]; ok {
			dst = appendChanged(dst, name, bson.RawValue{}, change)
		}
	}
	return closeDocument(dst, start)
}

func appendChanged(dst, name []byte, old, change bson.RawValue) []byte {
	switch change.Type {
	case bson.TypeNull:
		return dst
	case bson.TypeEmbeddedDocument:
		inner, _ := old.DocumentOK()
		return appendMerged(appendHeader(dst, change.Type, name), inner, change.Value)
	}
	return appendField(dst, name, change)
}
