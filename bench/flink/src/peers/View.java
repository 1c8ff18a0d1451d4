package peers;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.util.Locale;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;

/** An event as the SETEX jobs store it. Region and tier are null until a lookup fills them in. */
public final class View implements Entry {
  public long user;
  public long store;
  public long amount;
  public long ts;
  public String page;
  public String country;
  public String region;
  public String tier;

  @Override
  public String redisKey() {
    return "view:" + user;
  }

  @Override
  public void writeFields(JsonGenerator json) throws IOException {
    json.writeNumberField("amount", amount);
    json.writeStringField("country", country);
    json.writeStringField("page", page);
    if (tier != null) {
      json.writeObjectFieldStart("profile");
      json.writeStringField("region", region);
      json.writeStringField("tier", tier);
      json.writeEndObject();
    }
    json.writeNumberField("store", store);
    json.writeNumberField("ts", ts);
    json.writeNumberField("user", user);
  }

  /** Reshapes an event while parsing it. A bot's gives null, which Flink drops. */
  static final class Reader extends AbstractDeserializationSchema<View> {
    private static final long serialVersionUID = 1L;

    @Override
    public View deserialize(byte[] message) throws IOException {
      var view = new View();
      try (JsonParser json = JSON.createParser(message)) {
        json.nextToken();
        for (String field = json.nextFieldName(); field != null; field = json.nextFieldName()) {
          json.nextToken();
          switch (field) {
            case "kind" -> {
              if (json.getText().equals("bot")) {
                return null;
              }
            }
            case "user_id" -> view.user = json.getLongValue();
            case "store_id" -> view.store = json.getLongValue();
            case "amount" -> view.amount = json.getLongValue();
            case "ts" -> view.ts = json.getLongValue();
            case "page" -> view.page = json.getText();
            case "country" -> view.country = json.getText().toLowerCase(Locale.ROOT);
            default -> json.skipChildren();
          }
        }
      }
      return view;
    }
  }
}
