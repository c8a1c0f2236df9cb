# Bookings that can each be undone, and then a message that cannot.
# A failed or cancelled trip is taken apart again, newest booking first.
name: trip
input: { city: string, nights: integer }
actions:
  book_train:
    http: { url: "${API}/train/bookings" }
    undo:
      http: { method: DELETE, url: "${API}/train/bookings/{{ output.id }}" }
  book_hotel:
    http: { url: "${API}/hotel/bookings" }
    undo:
      http: { method: DELETE, url: "${API}/hotel/bookings/{{ output.id }}" }
  add_to_calendar:
    http: { url: "${API}/calendar/entries" }
    undo:
      http: { method: DELETE, url: "${API}/calendar/entries/{{ output.id }}" }
  send_itinerary:
    http: { url: "${API}/mail/messages" }
steps:
  - do: book_train
    with: { city: "{{ input.city }}" }
  - do: book_hotel
    with: { city: "{{ input.city }}", nights: "{{ input.nights }}" }
  - do: add_to_calendar
    with: { title: "Trip to {{ input.city }}" }
  - do: send_itinerary
    with: { text: "Train {{ steps.book_train.id }}, hotel {{ steps.book_hotel.id }}" }
