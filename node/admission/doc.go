// Package admission decides which of the clients' requests a member works on. It owns the memory that they hold,
// the processor time of long reads, and the order of large writes. Every door goes through it, and it knows no
// protocol.
//
// Invariants:
//
//   - A Request reserves memory before the bytes are read, whether from a socket or from the state. An Account counts
//     bytes that its query already holds.
//   - Memory is divided into classes by use, such as connections, small requests and large replies (see
//     memory.go). Each class has memory that the others cannot take, so small requests never wait for large
//     ones.
//   - Waiting requests are served fairly by client, and cheaper ones first.
//   - A wait ends well before the request's deadline. The request is then refused with errcode.Overloaded, before
//     anything is proposed. The exceptions are long-lived requests and work that has begun, which wait for as long as
//     their context lasts; see Request.MakeLongLived and Request.Continue.
//   - A client that stops sending or reading, or leaves a cursor idle, keeps its memory only until another needs
//     it.
//
// A long read runs in turns: time slices of a millisecond, of which only a few are in progress at once.
//
// A door accepts connections from Controller.Listen, and takes each request through the methods of Request. Start
// reading there.
//
// It is internal to the server and not for import: it may change in any release.
package admission
