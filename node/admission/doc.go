// Package admission decides which of the clients' requests a member works on. It
// owns the memory that they hold, the processor time of long reads, and the order
// of large writes. Every door goes through it, and it knows no protocol.
//
// What holds:
//
//   - Memory is reserved before the bytes are read, whether from a socket or from the state.
//   - Each class of use has memory that the others cannot take, so small requests never wait for large ones.
//   - Those who wait are served fairly by client, and the cheaper first.
//   - A wait is short, and ends well before the request's deadline. The refusal is a
//     fault.Overloaded, and comes before anything is proposed.
//   - A client that stops sending or reading, or leaves a cursor idle, keeps its memory only until another needs it.
//
// A door accepts connections from Controller.Listen, and follows each request
// through the methods of Request. Start reading there.
//
// It is the server's inside and not for import: it may change in any release.
package admission
