package client

import "github.com/lapse/lapse/rpc/lapsev1"

// ImageReaders is a set of the readers for which a feed keeps bodies. Later releases may add more.
type ImageReaders uint64

const (
	// ForFeedValues is the setting [FeedValues].
	ForFeedValues ImageReaders = 1 << lapsev1.ImageReader_IMAGE_READER_FEED_VALUES
	// ForDynamoDBStream is the enabled stream of a DynamoDB table.
	ForDynamoDBStream ImageReaders = 1 << lapsev1.ImageReader_IMAGE_READER_DYNAMODB_STREAM
	// ForDisabledDynamoDBStream is a disabled stream whose readers can still finish.
	ForDisabledDynamoDBStream ImageReaders = 1 << lapsev1.ImageReader_IMAGE_READER_DISABLED_DYNAMODB_STREAM
	// ForMongoDBImages is the option changeStreamPreAndPostImages.
	ForMongoDBImages ImageReaders = 1 << lapsev1.ImageReader_IMAGE_READER_MONGODB_IMAGES
	// ForAction is an [Action], for which only the bodies of the events that it takes are kept.
	ForAction ImageReaders = 1 << lapsev1.ImageReader_IMAGE_READER_ACTION
	// ForMongoDBChangeStream is a change stream that has been read recently.
	ForMongoDBChangeStream ImageReaders = 1 << lapsev1.ImageReader_IMAGE_READER_MONGODB_CHANGE_STREAM
)

func newImageReaders(wire []lapsev1.ImageReader) (set ImageReaders) {
	for _, reader := range wire {
		set |= 1 << uint32(reader)
	}
	return set
}

// Names returns the members of the set in words, such as "dynamodb_stream". It is never nil.
func (set ImageReaders) Names() []string {
	names := []string{}
	for reader := range lapsev1.ImageReader(64) {
		if set&(1<<reader) != 0 {
			names = append(names, enumWord(reader, "IMAGE_READER_"))
		}
	}
	return names
}
